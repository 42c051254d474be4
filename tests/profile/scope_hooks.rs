//! The hooks that scopes call when they are short of room.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use nodalloc::profile::ScopeHook;
use nodalloc::{Scope, scope};

use crate::budgets::block;
use crate::support::{MIB, eventually, isolated, passes_in_fork};

type Call = (String, usize);

/// Fills `scope`, and gives it a hook that frees all that and tells `calls` its goal.
fn cache(scope: &Scope, size: usize, calls: &Sender<Call>) -> ScopeHook {
    let (held, path) = (Mutex::new(scope.run(|| block(size))), scope.path().to_owned());
    let (calls, setter) = (calls.clone(), thread::current().id());
    scope.on_pressure(move |goal| {
        assert!(thread::current().id() != setter && Scope::current().is_none());
        let freed = std::mem::take(&mut *held.lock().unwrap()).capacity();
        calls.send((path.clone(), goal)).unwrap();
        freed
    })
}

fn next(calls: &Receiver<Call>) -> Call {
    calls.recv_timeout(Duration::from_secs(60)).unwrap()
}

#[test]
fn a_scope_past_its_budget_calls_the_hooks_inside_it_largest_first_until_it_fits() {
    isolated(&[], || {
        let (tenant, (sender, calls)) = (scope("t").with_budget(10 * MIB), mpsc::channel());
        let fill = |(name, size)| cache(&tenant.child(name), size * MIB, &sender);
        let _hooks = [("a", 1), ("b", 4), ("c", 3)].map(fill);
        let _unrelated = cache(&scope("other"), 20 * MIB, &sender);
        let _rows = tenant.run(|| block(8 * MIB));
        assert_eq!(
            [next(&calls), next(&calls)],
            [("t/b".into(), 6 * MIB), ("t/c".into(), 2 * MIB)]
        );
        assert_eq!(tenant.live_bytes(), 9 * MIB);

        // A refusal asks for room too.
        assert!(tenant.enforce(|| Vec::<u8>::new().try_reserve_exact(2 * MIB)).is_err());
        assert_eq!(next(&calls), ("t/a".into(), MIB));
        assert!(tenant.reserve(2 * MIB).is_ok());
    });
}

#[test]
fn a_hook_that_panics_or_is_dropped_does_not_hold_up_the_others() {
    isolated(&[], || {
        let (query, (sender, calls)) = (scope("q"), mpsc::channel());
        let _rows = query.run(|| block(MIB));
        let _panics = query.on_pressure(|_| std::panic::resume_unwind(Box::new(())));
        let captured = Arc::new(());
        let copy = Arc::clone(&captured);
        drop(query.on_pressure(move |_| std::process::exit(Arc::strong_count(&copy) as i32)));
        eventually("the dropped hook is freed", || Arc::strong_count(&captured) == 1);
        let _works = cache(&query.child("cache"), MIB, &sender);
        query.set_budget(Some(MIB));
        assert_eq!(next(&calls), ("q/cache".into(), MIB));
    });
}

#[test]
fn hooks_run_in_a_forked_child_and_their_thread_ends_with_the_last_hook() {
    fn is_gone() -> bool {
        let names = std::fs::read_dir("/proc/self/task").unwrap();
        let name = |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("comm"));
        !names.flatten().flat_map(name).any(|name| name.trim() == "nodalloc-hooks")
    }
    isolated(&[], || {
        let (query, (sender, calls)) = (scope("q"), mpsc::channel());
        let hook = cache(&query, 2 * MIB, &sender);
        eventually("the thread starts", || !is_gone());
        assert!(passes_in_fork(|| {
            query.set_budget(Some(MIB));
            assert_eq!(next(&calls), ("q".into(), MIB));
        }));
        drop(hook);
        eventually("the thread ends", is_gone);
    });
}

#[test]
fn the_hooks_thread_does_not_keep_a_finished_process_alive() {
    isolated(&[], || {
        // In the child this thread is the program's last, and it ends by returning.
        let forks = thread::spawn(|| {
            // SAFETY: the child uses only the allocator and channels.
            let child = unsafe { libc::fork() };
            if child == 0 {
                let (query, (sender, calls)) = (scope("q").with_budget(MIB), mpsc::channel());
                cache(&query, 2 * MIB, &sender).keep();
                assert_eq!(next(&calls), ("q".into(), MIB));
            }
            child
        });
        let child = forks.join().unwrap();
        // SAFETY: the status may be null.
        let has_ended =
            || unsafe { libc::waitpid(child, std::ptr::null_mut(), libc::WNOHANG) } == child;
        eventually("the child ends", has_ended);
    });
}

#[test]
fn under_pressure_hooks_run_largest_scope_first_until_there_is_enough() {
    isolated(&[], || {
        let (sender, calls) = mpsc::channel();
        let [small, large, medium] = ["small", "large", "medium"].map(scope);
        let fill = |(scope, size)| cache(scope, size * MIB, &sender);
        let _hooks = [(&small, 10), (&large, 100), (&medium, 90)].map(fill);
        nodalloc::set_soft_limit(Some(nodalloc::Limit::Bytes(90 * MIB)));
        let _trigger = block(2 * MIB);
        assert_eq!([next(&calls).0, next(&calls).0], ["large", "medium"]);
        assert_eq!(small.live_bytes(), 10 * MIB);
    });
}
