//! Finding a leak, and where its pages are.

use std::collections::VecDeque;
use std::hint::black_box;
use std::thread;
use std::time::Duration;

use nodalloc::report::{Problem, Snapshot};
use nodalloc::scope;

use crate::support::{MIB, isolated};

#[inline(never)]
fn leak(sessions: &mut Vec<Vec<u8>>) {
    sessions.push(black_box(Vec::with_capacity(MIB / 4)));
}

#[inline(never)]
fn remember(cache: &mut VecDeque<Vec<u8>>) {
    cache.push_back(black_box(Vec::with_capacity(MIB)));
    if cache.len() > 100 {
        cache.pop_front();
    }
}

#[test]
fn a_leak_is_named_and_a_full_cache_beside_it_is_not() {
    isolated(&[("NODALLOC_PROFILE", "1"), ("NODALLOC_PROFILE_INTERVAL", "128K")], || {
        let (mut sessions, mut cache) = (Vec::with_capacity(1000), VecDeque::new());
        let start = std::time::Instant::now();
        for round in 1..=500 {
            scope("login").run(|| leak(&mut sessions));
            scope("lookup").run(|| remember(&mut cache));
            thread::sleep((Duration::from_millis(10) * round).saturating_sub(start.elapsed()));
        }
        let mut snapshot = Snapshot::take();
        let findings = snapshot.advice().findings;
        let [finding] = &*findings else { panic!("{findings:?}") };
        assert_eq!(finding.problem, Problem::SteadyGrowth);
        let line = if cfg!(feature = "lines") { "growth.rs:15" } else { "+0x" };
        for part in ["growth::leak at ", line, "scope login has", "MiB a second"] {
            assert!(finding.evidence.contains(part), "{finding:?}");
        }
        snapshot.scopes.clear();
        let findings = snapshot.advice().findings;
        assert!(findings.len() == 1 && findings[0].evidence.contains(line), "{findings:?}");
        snapshot.profile = None;
        assert!(snapshot.advice().findings[0].evidence.starts_with("the heap has gained"));
    });
}

#[test]
fn a_cache_that_has_filled_is_no_finding() {
    isolated(&[("NODALLOC_PROFILE", "1")], || {
        let mut cache = VecDeque::new();
        for _ in 0..500 {
            scope("lookup").run(|| remember(&mut cache));
            thread::sleep(Duration::from_millis(10));
        }
        let findings = Snapshot::take().advice().findings;
        assert!(findings.is_empty(), "{findings:?}");
    });
}

#[test]
fn a_report_says_where_the_pages_of_a_holder_are() {
    isolated(&[("NODALLOC_PROFILE", "1"), ("NODALLOC_HUGE_PAGES", "off")], || {
        let mut table = scope("table").run(|| Vec::<u8>::with_capacity(64 * MIB));
        table.resize(48 * MIB, 1);
        let snapshot = Snapshot::take();
        let Ok(residence) = nodalloc::nodes_of(&table) else {
            return assert!(snapshot.to_string().contains("nodes are unknown"));
        };
        let sites = &snapshot.profile.as_ref().unwrap().sites;
        let site = sites.iter().max_by_key(|site| site.usage.live).unwrap();
        for nodes in [&snapshot.scopes[0].nodes, &site.nodes] {
            let on = |it: &&nodalloc::report::NodeBytes| it.node.is_some();
            crate::assert_near(nodes.iter().filter(on).map(|it| it.bytes).sum(), 48 * MIB);
            assert!(nodes.iter().flat_map(|it| it.node).all(|it| residence.nodes().contains(it)));
        }
        assert!(snapshot.to_string().contains("% not resident, "), "{snapshot}");
    });
}

#[test]
fn a_report_says_so_where_asking_for_nodes_is_forbidden() {
    isolated(&[("NODALLOC_PROFILE", "1")], || {
        let _table = scope("table").run(|| black_box(vec![1u8; 8 * MIB]));
        let step = |code: u32, k: u32, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
        let mut steps = [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_move_pages as u32, 1),
            step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
            step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        ];
        let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // SAFETY: the kernel only reads the filter, which holds for this thread alone.
        unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize);
            assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter), 0);
        }
        let report = Snapshot::take().to_string();
        assert!(
            report.contains("move_pages is forbidden") && !report.contains("% node"),
            "{report}"
        );
    });
}

#[test]
fn an_async_fn_has_its_own_name() {
    async fn load_session() -> Vec<u8> {
        black_box(Vec::with_capacity(64 * MIB))
    }
    isolated(&[("NODALLOC_PROFILE", "1")], || {
        let mut context = std::task::Context::from_waker(std::task::Waker::noop());
        let _session = std::pin::pin!(load_session()).poll(&mut context);
        let report = Snapshot::take().to_string();
        assert!(report.contains("load_session\n") && !report.contains('{'), "{report}");
    });
}
