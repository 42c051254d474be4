//! A query service that stays inside its memory limit. It has tenants with budgets, a cache that
//! takes whatever memory is left, and an aggregation that spills.
//!
//! `NODALLOC_SOFT_LIMIT=128M cargo run --release -- 127.0.0.1:3000`
//!
//! | Request | Does | Memory |
//! |---|---|---|
//! | `GET /red/pages/7` | renders a page | cached until a reclaim pass evicts it |
//! | `GET /red/groups/500000` | groups so many rows | spills at the query's budget |
//! | `POST /red/uploads` | keeps the body | counts for the tenant, and cannot be evicted |
//! | `DELETE /red/uploads` | drops those bodies | |
//! | `GET /metrics` | shows the allocator's figures | |
//!
//! A tenant that is full gets 429. While the process is over its soft limit, the first three get 503.

mod cache;
mod groups;

use std::error::Error;
use std::fmt::Display;
use std::sync::LazyLock;
use std::{env, io};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, Request};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{delete, get, post};
use nodalloc::{Config, Limit, NumaAlloc, Scope};
use parking_lot::Mutex;

use crate::cache::Cache;

#[global_allocator]
static ALLOC: NumaAlloc = NumaAlloc::with(Config::new().soft_limit(Limit::Percent(80.0)));

const TENANT_BUDGET: usize = 64 << 20;
const QUERY_BUDGET: usize = 2 << 20;
/// Queries that have been let in can still grow, so together they must fit above the soft limit.
const QUERIES_AT_ONCE: usize = 4;
const MOST_ROWS: u64 = 10_000_000;

struct Tenant {
    name: &'static str,
    scope: Scope,
    uploads: Mutex<Vec<Vec<u8>>>,
}

static CACHE: LazyLock<Cache> = LazyLock::new(Cache::new);
static TENANTS: LazyLock<[Tenant; 4]> = LazyLock::new(|| {
    ["red", "green", "blue", "grey"].map(|name| {
        let scope = nodalloc::scope(name).with_budget(TENANT_BUDGET);
        Tenant { name, scope, uploads: Mutex::default() }
    })
});

type Refusal = (StatusCode, String);

fn refusal(status: StatusCode, reason: impl Display) -> Refusal {
    (status, format!("{reason}\n"))
}

fn tenant(name: &str) -> Result<&'static Tenant, Refusal> {
    let found = TENANTS.iter().find(|tenant| tenant.name == name);
    found.ok_or_else(|| refusal(StatusCode::NOT_FOUND, "there is no such tenant"))
}

async fn shed(request: Request, next: Next) -> Result<Response, Refusal> {
    if nodalloc::pressure() {
        // A client that is still sending would see a broken connection, and not the answer.
        let _ = axum::body::to_bytes(request.into_body(), 2 << 20).await;
        return Err(refusal(StatusCode::SERVICE_UNAVAILABLE, "memory is short"));
    }
    Ok(next.run(request).await)
}

async fn page(Path((name, number)): Path<(String, u32)>) -> Result<Bytes, Refusal> {
    Ok(CACHE.page((tenant(&name)?.name, number)))
}

async fn groups(Path((name, rows)): Path<(String, u64)>) -> Result<String, Refusal> {
    let tenant = tenant(&name)?;
    if rows > MOST_ROWS {
        return Err(refusal(StatusCode::BAD_REQUEST, format!("at most {MOST_ROWS} rows")));
    }
    let answer = tokio::task::spawn_blocking(move || run_query(tenant, rows)).await;
    answer.map_err(|panic| refusal(StatusCode::INTERNAL_SERVER_ERROR, panic))?
}

fn run_query(tenant: &Tenant, rows: u64) -> Result<String, Refusal> {
    let query = tenant.scope.child("query").with_budget(QUERY_BUDGET);
    // The tenant's other work cannot take this room once the query has begun.
    let _room =
        query.reserve(QUERY_BUDGET).map_err(|full| refusal(StatusCode::TOO_MANY_REQUESTS, full))?;
    // Each key comes twice, far apart.
    let keys = (0..rows).map(|row| row % rows.div_ceil(2));
    let groups::Summary { groups, largest, spills } =
        groups::summarise(keys, &query).map_err(|error| match error.kind() {
            io::ErrorKind::OutOfMemory => refusal(StatusCode::BAD_REQUEST, "too many groups"),
            _ => refusal(StatusCode::INTERNAL_SERVER_ERROR, error),
        })?;
    Ok(format!(
        "groups {groups}\nlargest {largest}\nspills {spills}\npeak {}\n",
        query.peak_bytes()
    ))
}

async fn upload(Path(name): Path<String>, body: Bytes) -> Result<(), Refusal> {
    let tenant = tenant(&name)?;
    let room = tenant.scope.reserve(body.len());
    let _room = room.map_err(|full| refusal(StatusCode::TOO_MANY_REQUESTS, full))?;
    let copy = tenant.scope.run(|| body.to_vec());
    tenant.uploads.lock().push(copy);
    Ok(())
}

async fn drop_uploads(Path(name): Path<String>) -> Result<(), Refusal> {
    tenant(&name)?.uploads.lock().clear();
    Ok(())
}

async fn metrics() -> String {
    nodalloc::stats().open_metrics().to_string()
}

fn main() -> Result<(), Box<dyn Error>> {
    let address = env::args().nth(1).unwrap_or_else(|| "127.0.0.1:3000".into());
    let routes = Router::new()
        .route("/{tenant}/pages/{number}", get(page))
        .route("/{tenant}/groups/{rows}", get(groups))
        .route("/{tenant}/uploads", post(upload))
        .route_layer(middleware::from_fn(shed))
        // What frees memory, or explains it, is never refused.
        .route("/{tenant}/uploads", delete(drop_uploads))
        .route("/metrics", get(metrics));
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.enable_all().max_blocking_threads(QUERIES_AT_ONCE).build()?.block_on(async {
        let listener = tokio::net::TcpListener::bind(address).await?;
        println!("listening on {}", listener.local_addr()?);
        Ok(axum::serve(listener, routes).await?)
    })
}
