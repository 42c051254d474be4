//! Drives the service over loopback, to its limits and back.

mod server;

use std::thread;

use ureq::http::Method;

use crate::server::{Answer, Cgroup, Server, eventually};

const MIB: usize = 1 << 20;
const LIMIT: usize = 128 * MIB;
const TENANTS: [&str; 4] = ["red", "green", "blue", "grey"];
const CLIENTS: usize = 8;
/// Pages have 66 KiB on average, so those of all tenants are twice the limit.
const PAGES: u32 = 1000;
/// Their table would be four times a query's budget while it grows.
const ROWS: usize = 240_000;
const SHED: u16 = 503;
const FULL: u16 = 429;

fn assert_page(answer: &Answer, number: u32) {
    let expected = vec![number as u8; (number as usize % 32 + 1) << 12];
    assert!(answer.status == 200 && answer.body == expected, "page {number}: {}", answer.status);
}

fn assert_groups(answer: &Answer) {
    assert_eq!(answer.status, 200, "{}", answer.text());
    assert_eq!([answer.figure("groups"), answer.figure("largest")], [ROWS / 2, 2]);
    assert!(answer.figure("spills") > 0 && answer.figure("peak") <= 2 * MIB, "{}", answer.text());
}

/// Clients that never pause ask for pages, and now and then for a query. Checks each answer, and
/// returns the percentage that were shed.
fn load(server: &Server, requests: usize) -> Result<f64, ureq::Error> {
    let client = |seed: usize| -> Result<usize, ureq::Error> {
        let (mut random, mut shed) = (fastrand::Rng::with_seed(seed as u64), 0);
        for _ in 0..requests / CLIENTS {
            let (tenant, number) = (random.choice(TENANTS).unwrap(), random.u32(..PAGES));
            let is_query = random.usize(..1000) == 0;
            let path = match is_query {
                true => format!("/{tenant}/groups/{ROWS}"),
                false => format!("/{tenant}/pages/{number}"),
            };
            match server.send(Method::GET, &path, &[])? {
                Answer { status: SHED, .. } => shed += 1,
                answer if is_query => assert_groups(&answer),
                answer => assert_page(&answer, number),
            }
        }
        Ok(shed)
    };
    let shed = thread::scope(|threads| {
        let clients = Vec::from_iter((0..CLIENTS).map(|seed| threads.spawn(move || client(seed))));
        clients.into_iter().map(|client| client.join().unwrap()).sum::<Result<usize, _>>()
    })?;
    println!("{shed} of {requests} requests shed, peak {} MiB resident", server.peak() / MIB);
    Ok(100.0 * shed as f64 / requests as f64)
}

fn upload(server: &Server, tenant: &str) -> Answer {
    server.send(Method::POST, &format!("/{tenant}/uploads"), &vec![1; MIB]).unwrap()
}

fn drop_uploads(server: &Server, tenant: &str) {
    let answer = server.send(Method::DELETE, &format!("/{tenant}/uploads"), &[]).unwrap();
    assert_eq!(answer.status, 200);
}

/// Uploads displace the cache, and then bring the service to a stop until they are dropped.
fn go_to_the_limit_and_back(server: &Server) {
    let mut tenants = TENANTS.iter().cycle();
    eventually("uploads fill the process", || {
        upload(server, tenants.next().unwrap()).status == SHED
            && server.metric("scope_live_bytes{scope=\"cache\"}") < MIB
    });
    TENANTS.iter().for_each(|tenant| drop_uploads(server, tenant));
    eventually("pages are served again", || server.get("/red/pages/7").status == 200);
    assert_groups(&server.get(&format!("/red/groups/{ROWS}")));
}

#[test]
fn the_cache_yields_and_the_service_comes_back_from_its_limit() {
    let server = Server::start("128M", None);
    assert!(load(&server, 20_000).unwrap() < 1.0);
    assert!(server.metric("scope_live_bytes{scope=\"cache\"}") > LIMIT / 2);
    go_to_the_limit_and_back(&server);
    assert!(server.peak() < LIMIT + LIMIT / 4, "{} MiB", server.peak() / MIB);
}

#[test]
fn a_full_tenant_is_refused_by_name_and_the_others_go_on() {
    let server = Server::start("1G", None);
    assert_eq!((0..100).take_while(|_| upload(&server, "red").status == 200).count(), 64);
    for answer in [upload(&server, "red"), server.get(&format!("/red/groups/{ROWS}"))] {
        assert!(answer.status == FULL && answer.text().contains("red"), "{}", answer.text());
    }
    assert_groups(&server.get(&format!("/blue/groups/{ROWS}")));
    drop_uploads(&server, "red");
    assert_groups(&server.get(&format!("/red/groups/{ROWS}")));
}

#[test]
#[ignore = "needs the guest: scripts/test-service"]
fn in_a_cgroup_twice_the_load_that_fits_kills_it_only_without_the_soft_limit() {
    const REQUESTS: usize = 6000;
    server::start_loopback();
    let cgroup = Cgroup::new("unprotected", LIMIT);
    assert!(load(&Server::start("none", Some(&cgroup)), REQUESTS).is_err());
    assert!(cgroup.kills() > 0);

    let cgroup = Cgroup::new("protected", LIMIT);
    let server = Server::start("80%", Some(&cgroup));
    assert!(load(&server, REQUESTS).unwrap() < 1.0);
    go_to_the_limit_and_back(&server);
    println!("the cgroup's peak was {} MiB", cgroup.peak() / MIB);
    assert_eq!(cgroup.kills(), 0);
}
