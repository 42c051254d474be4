//! Picks samples from a stream of amounts, such as bytes or nanoseconds.
//!
//! Points lie along the stream, one `interval` apart on average. An item counts for one interval
//! per point that falls inside it, which on average is its own amount. Gaps vary by half an interval
//! either way: enough not to fall into step with a loop, and with a twelfth of the variance of
//! exponential gaps. An item as large as the longest gap counts as itself, exactly.

/// What an item of `amount` counts for: often 0. `countdown` is the distance to the next point,
/// or 0 at the start of the stream. `random` is uniform between 0 and 1.
#[inline(always)]
pub(super) fn weigh(
    countdown: &mut usize,
    amount: usize,
    interval: usize,
    mut random: impl FnMut() -> f64,
) -> usize {
    let longest = interval + interval / 2;
    // A countdown above the longest gap is left from a longer interval.
    if *countdown > longest {
        *countdown = 0;
    }
    if amount >= longest {
        return amount;
    }
    let gap = |share: f64| ((interval as f64 * share) as usize + 1).min(longest);
    if *countdown == 0 {
        // A stream starts at a random place, and so more often inside a long gap. Without this,
        // short-lived threads would be counted too low.
        *countdown = gap((0.25 + 2.0 * random()).sqrt() * random());
    }
    let mut weight = 0;
    while *countdown <= amount {
        *countdown += gap(0.5 + random());
        weight += interval;
    }
    *countdown -= amount;
    weight
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const INTERVAL: usize = 1 << 20;

    fn assert_near(estimate: usize, truth: usize) {
        assert!(estimate.abs_diff(truth) < truth / 20, "{estimate} is not near {truth}");
    }

    #[test]
    fn each_item_of_a_loop_gets_its_share_even_when_the_loop_is_one_interval_long() {
        let sizes = [INTERVAL / 8, INTERVAL / 8, INTERVAL * 3 / 4];
        let (mut rng, mut countdown, mut estimates) = (Rng::with_seed(1), 0, [0; 3]);
        for _ in 0..50_000 {
            for (estimate, size) in estimates.iter_mut().zip(sizes) {
                *estimate += weigh(&mut countdown, size, INTERVAL, || rng.f64());
            }
        }
        for (estimate, size) in estimates.into_iter().zip(sizes) {
            assert_near(estimate, size * 50_000);
        }
    }

    #[test]
    fn short_streams_add_up() {
        let mut rng = Rng::with_seed(2);
        for size in [INTERVAL / 10, INTERVAL * 9 / 10, INTERVAL * 14 / 10] {
            let estimate = (0..50_000).map(|_| weigh(&mut 0, size, INTERVAL, || rng.f64())).sum();
            assert_near(estimate, size * 50_000);
        }
    }

    #[test]
    fn large_items_are_exact() {
        for size in [INTERVAL * 3 / 2, INTERVAL * 2 + 1, usize::MAX] {
            assert_eq!(weigh(&mut 7, size, INTERVAL, || 0.5), size);
        }
    }
}
