//! tokio: a JSON-lines service on the multi-threaded runtime, with a task per connection and per
//! request. The connections are in-memory pipes, since sockets would time the kernel.

use std::sync::Arc;

use fastrand::Rng;
use rows::{Checksum, Outcome, timed, workers};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex};
use tokio::runtime::Builder;

use crate::json::order;

const REQUESTS_PER_CONNECTION: usize = 25;

async fn respond(request: String) -> String {
    let order: Value = serde_json::from_str(&request).unwrap();
    let items = order["items"].as_array().unwrap();
    let skus: Vec<_> = items.iter().map(|item| &item["sku"]).collect();
    let response = json!({ "id": order["id"], "ship_to": order["customer"], "skus": skus });
    format!("{response}\n")
}

async fn server(connection: DuplexStream) {
    let mut lines = BufReader::new(connection).lines();
    while let Some(request) = lines.next_line().await.unwrap() {
        let response = tokio::spawn(respond(request)).await.unwrap();
        let connection = lines.get_mut();
        connection.write_all(response.as_bytes()).await.unwrap();
    }
}

async fn client(requests: Arc<[String]>) -> Checksum {
    let mut sum = Checksum::default();
    for requests in requests.chunks(REQUESTS_PER_CONNECTION) {
        let (near, far) = duplex(16 << 10);
        tokio::spawn(server(far));
        let mut lines = BufReader::new(near).lines();
        for request in requests {
            lines.get_mut().write_all(request.as_bytes()).await.unwrap();
            sum.add_hash(lines.next_line().await.unwrap());
        }
    }
    sum
}

pub fn serve_requests(scale: usize) -> Outcome {
    let mut rng = Rng::with_seed(1);
    let requests: Arc<[_]> = (0..400).map(|_| format!("{}\n", order(&mut rng))).collect();
    let mut builder = Builder::new_multi_thread();
    let runtime = builder.worker_threads(workers()).build().unwrap();
    timed(|| {
        let clients: Vec<_> =
            (0..scale * 32 * workers()).map(|_| runtime.spawn(client(requests.clone()))).collect();
        let finish = |client| runtime.block_on(client);
        clients.into_iter().map(finish).map(Result::unwrap).sum()
    })
}
