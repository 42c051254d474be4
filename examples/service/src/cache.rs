//! A cache with no capacity of its own: it grows until the allocator asks for memory back.

use std::sync::Arc;

use axum::body::Bytes;
use lru::LruCache;
use nodalloc::Scope;
use nodalloc::reclaim::{self, Phase, Registration};
use parking_lot::Mutex;

/// A tenant's name and a page's number.
type Key = (&'static str, u32);

pub struct Cache {
    pages: Arc<Mutex<LruCache<Key, Bytes>>>,
    scope: Scope,
    _pass: Registration,
}

impl Cache {
    pub fn new() -> Self {
        let pages = Arc::new(Mutex::new(LruCache::<Key, Bytes>::unbounded()));
        let evicted = Arc::clone(&pages);
        let evict = move |goal| {
            let (mut pages, mut freed) = (evicted.lock(), 0);
            while freed < goal
                && let Some((_, page)) = pages.pop_lru()
            {
                freed += page.len();
            }
            freed
        };
        let pass = reclaim::register("page cache", Phase::Program, 0, evict);
        Self { pages, scope: nodalloc::scope("cache"), _pass: pass }
    }

    pub fn page(&self, key: Key) -> Bytes {
        if let Some(page) = self.pages.lock().get(&key) {
            return page.clone();
        }
        self.scope.run(|| {
            let page = render(key.1);
            self.pages.lock().put(key, page.clone());
            page
        })
    }
}

/// Stands in for real work. A page has 4 to 128 KiB.
fn render(number: u32) -> Bytes {
    vec![number as u8; (number as usize % 32 + 1) << 12].into()
}
