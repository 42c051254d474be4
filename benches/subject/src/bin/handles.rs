//! Small-block rows through the placement handle that `PLACEMENT` names, or the global allocator.

use std::process::ExitCode;
use std::sync::LazyLock;

use allocator_api2::alloc::Global;
use nodalloc::{NodeId, Placed, Placement};
use rows::{Row, small};

subject::global_allocator!();

static HANDLE: LazyLock<Option<Placed>> = LazyLock::new(|| {
    let node = NodeId::new(0);
    let placement = match std::env::var("PLACEMENT").ok()?.as_str() {
        "local" => Placement::Local,
        "preferred" => Placement::Preferred(node),
        "strict" => Placement::Strict(node),
        "interleave" => Placement::Interleave([node].into_iter().collect()),
        "first-touch" => Placement::FirstTouch,
        other => {
            panic!("PLACEMENT={other} is not local, preferred, strict, interleave or first-touch")
        }
    };
    Some(placement.allocator().expect("the placement is available"))
});

macro_rules! row {
    ($name:literal, $workload:path) => {
        Row::new("hot", $name, || match *HANDLE {
            Some(handle) => $workload(handle),
            None => $workload(Global),
        })
    };
}

fn main() -> ExitCode {
    subject::main(&[
        row!("pair", small::pair),
        row!("pair-mixed", small::pair_mixed),
        row!("batch", small::batch),
        row!("batch-mixed", small::batch_mixed),
        row!("replace-small", small::replace_small),
    ])
}
