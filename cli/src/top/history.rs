//! Recent readings of who holds the memory, and the rates of growth that follow from them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::status::Holders;

/// Rates are taken over this long, which evens out the steps of sampling.
const WINDOW: Duration = Duration::from_secs(30);

/// A scope, or a place in the code.
#[derive(Debug, PartialEq)]
pub struct Holder {
    pub name: String,
    pub bytes: usize,
    /// In bytes a second. The first reading has none.
    pub growth: Option<f64>,
}

#[derive(Clone, Copy)]
pub enum Order {
    Size,
    Growth,
}

#[derive(Default)]
pub struct History(VecDeque<(Instant, Holders)>);

impl History {
    pub fn add(&mut self, time: Instant, holders: Holders) {
        self.0.push_back((time, holders));
        while self.0.get(1).is_some_and(|&(second, _)| time - second >= WINDOW) {
            self.0.pop_front();
        }
    }

    /// First the holder that leads by `order`. By growth, only those that grow.
    pub fn ranked(&self, order: Order) -> Vec<Holder> {
        let Some(((then, old), (now, new))) = self.0.front().zip(self.0.back()) else {
            return Vec::new();
        };
        let seconds = Some((*now - *then).as_secs_f64()).filter(|&seconds| seconds > 0.0);
        let holder = |(name, &bytes): (&String, &usize)| {
            let before = old.get(name).copied().unwrap_or(0);
            let growth = seconds.map(|seconds| (bytes as f64 - before as f64) / seconds);
            Holder { name: name.clone(), bytes, growth }
        };
        let key = |holder: &Holder| match order {
            Order::Size => holder.bytes as f64,
            Order::Growth => holder.growth.unwrap_or(0.0),
        };
        let mut holders: Vec<_> = new.iter().map(holder).filter(|it| key(it) > 0.0).collect();
        holders.sort_by(|a, b| key(b).total_cmp(&key(a)).then_with(|| a.name.cmp(&b.name)));
        holders
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_is_measured_over_the_window() {
        let (start, mut history) = (Instant::now(), History::default());
        for second in 0..100 {
            let scopes = [("cache", 1000 * second.min(50)), ("leak", 10 * second)];
            let scopes = scopes.map(|(name, bytes)| (name.to_owned(), bytes)).into();
            let time = start + Duration::from_secs(second as u64);
            history.add(time, scopes);
        }
        let leak = Holder { name: "leak".to_owned(), bytes: 990, growth: Some(10.0) };
        assert_eq!(history.ranked(Order::Growth), [leak]);
        assert_eq!(history.ranked(Order::Size)[0].name, "cache");
    }
}
