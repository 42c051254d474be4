//! A small query engine with scopes, a budget and a planted problem, and its report.
//!
//!     cargo run --release --example report
//!     cargo run --release --example report --features reports -- heap.html

use std::collections::{BTreeMap, HashMap};
use std::{env, fs, io, thread};

use nodalloc::report::{self, Format};
use nodalloc::{Bytes, scope};

#[global_allocator]
static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();

struct Order {
    customer: String,
    note: String,
}

#[inline(never)]
fn scan(rows: usize) -> Vec<Order> {
    let _scope = scope("scan").with_operation("Scan").enter();
    let mut orders = Vec::with_capacity(rows);
    for row in 0..rows {
        let customer = format!("customer {:07}", row * 7919 % 400_000);
        orders.push(Order { customer, note: "fragile ".repeat(8 + row % 24) });
    }
    orders
}

#[inline(never)]
fn group(orders: &[Order]) -> HashMap<String, Vec<usize>> {
    let _scope = scope("group").with_operation("HashAggregate").enter();
    let mut groups = HashMap::<_, Vec<_>>::new();
    for (row, order) in orders.iter().enumerate() {
        groups.entry(order.customer.clone()).or_default().push(row);
    }
    groups
}

#[inline(never)]
fn sort(orders: &[Order]) -> BTreeMap<String, usize> {
    let _scope = scope("sort").with_operation("Sort").enter();
    let mut sorted = BTreeMap::new();
    for order in orders {
        sorted.insert(order.customer.clone(), order.note.len());
    }
    sorted
}

/// The problem: one order in twenty outlives the others, and keeps their slabs alive.
#[inline(never)]
fn keep_recent(orders: Vec<Order>) -> Vec<Order> {
    orders.into_iter().step_by(20).collect()
}

fn main() -> io::Result<()> {
    nodalloc::profile::start();
    let query = scope("query").with_budget(100 << 20);
    let orders = query.run(|| scan(1_000_000));
    let _results = thread::scope(|threads| {
        let groups = threads.spawn(|| query.run(|| group(&orders)));
        (query.run(|| sort(&orders)), groups.join())
    });
    println!("{} held, over budget: {}", Bytes(query.live_bytes()), query.is_over_budget());
    let _recent = keep_recent(orders);

    let Some(path) = env::args_os().nth(1) else {
        return report::write(io::stdout(), Format::Text);
    };
    let unknown = || io::Error::other("the name must end in .txt, .json, .pb.gz or .html");
    let format = Format::for_path(&path).ok_or_else(unknown)?;
    report::write(fs::File::create(path)?, format)
}
