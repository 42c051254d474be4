//! Finds the lines and scopes whose memory keeps growing.
//!
//! Growth is steady if it runs through all of a recent stretch and goes on at its end, which that
//! of a full cache does not, and if it is more than the sampling error.

use core::time::Duration;

use super::findings::{Finding, Problem};
use super::format::{duration, holder_name};
use super::grouping::{Groups, top};
use super::holders::{self, Part};
use super::snapshot::Snapshot;
use crate::base::units::Bytes;
use crate::observe::profile::Point;

/// The stretches that are tried, as shares of the time since sampling began. The first leaves out
/// start-up, and the second finds a leak that began late.
const STRETCHES: [f64; 2] = [0.75, 0.375];
/// Anything shorter is a program loading its data.
const SHORTEST_STRETCH: Duration = Duration::from_secs(3);
/// A pause of this share of the stretch, at its end, means that growth has stopped.
const LONGEST_PAUSE: f64 = 0.1;
const LEAST_GROWTH: f64 = (1 << 20) as f64;
const LEAST_SAMPLES: f64 = 4.0;
/// By how many standard deviations the stretch, and its last third, must have grown. Thousands of
/// lines are tried, and none may pass by chance.
const SIGNIFICANT: [(f64, f64); 2] = [(1.0, 5.0), (1.0 / 3.0, 2.5)];
/// Times this close, in seconds, are the same.
const ROUNDING: f64 = 1e-6;
/// Scopes count blocks of this size exactly, and sample smaller ones.
const SCOPE_INTERVAL: usize = 32 << 10;
/// The heap grows by whole slabs.
const HEAP_GRAIN: f64 = (256 << 10) as f64;
const MOST_FINDINGS: usize = 3;

const REMEDY: &str = "It is still growing. Free what is allocated there, or give the collection \
    that keeps it a bound. A cache that is still filling looks the same until it is full.";

/// The live bytes of some parts together, from the first checkpoint to the snapshot.
struct Series {
    /// Seconds and bytes. There are at least two.
    points: Vec<(f64, f64)>,
    /// The bytes that one sample stands for.
    grain: f64,
    freed: f64,
}

#[derive(Clone, Copy, Debug)]
struct Growth {
    bytes: f64,
    seconds: f64,
}

impl Series {
    fn of<'a>(parts: impl Iterator<Item = &'a Part<'a>> + Clone, interval: usize) -> Option<Self> {
        let trends = parts.clone().filter_map(|part| part.trend);
        let first = trends.clone().next()?;
        let checkpoint = |at: usize| {
            let bytes = trends.clone().filter_map(|trend| trend.live.get(at)).sum::<usize>();
            (first.step.as_secs_f64() * at as f64, bytes as f64)
        };
        let sum = |figure: fn(&Part) -> f64| parts.clone().map(figure).sum::<f64>();
        let live = sum(|part| part.usage.live as f64);
        let block = live / sum(|part| part.usage.live_blocks as f64).max(1.0);
        let now = (first.length.as_secs_f64(), live);
        Some(Self {
            points: (0..first.live.len()).map(checkpoint).chain([now]).collect(),
            grain: block.max(interval as f64),
            freed: sum(|part| part.usage.freed() as f64),
        })
    }

    /// The size of the whole heap.
    fn of_heap(history: &[Point]) -> Option<Self> {
        const STEPS: u32 = 32;
        let [first, .., last] = history else { return None };
        let point = |step| {
            let time = last.time.saturating_sub(first.time) * step / STEPS;
            let earlier = history.partition_point(|point| point.time <= first.time + time);
            (time.as_secs_f64(), history[earlier.saturating_sub(1)].charged as f64)
        };
        Some(Self { points: (0..=STEPS).map(point).collect(), grain: HEAP_GRAIN, freed: f64::MAX })
    }

    fn end(&self) -> (f64, f64) {
        self.points[self.points.len() - 1]
    }

    /// The growth since the latest checkpoint that is at least `seconds` old.
    fn in_last(&self, seconds: f64) -> Growth {
        let (now, live) = self.end();
        let older = self.points.partition_point(|&(time, _)| time <= now - seconds + ROUNDING);
        let (then, before) = self.points[older.saturating_sub(1)];
        Growth { bytes: live - before, seconds: now - then }
    }

    fn steady_growth(&self) -> Option<Growth> {
        let stretches = STRETCHES.map(|share| self.in_last(share * self.end().0));
        stretches.into_iter().find(|&growth| self.is_real(growth) && self.is_steady(growth))
    }

    /// The standard deviation of what a level heap would seem to gain in `seconds`, judged by how
    /// its steps vary in the stretch of `growth`. Where nothing is freed, every gain is real.
    fn noise(&self, growth: Growth, seconds: f64) -> f64 {
        let start = self.end().0 - growth.seconds - ROUNDING;
        let steps = self.points.windows(2).filter(|pair| pair[0].0 >= start);
        let rate = growth.bytes / growth.seconds;
        let surprise = |it: &[(f64, f64)]| it[1].1 - it[0].1 - rate * (it[1].0 - it[0].0);
        let variance = steps.map(|pair| surprise(pair).powi(2)).sum::<f64>() / growth.seconds;
        (variance * seconds).min(2.0 * self.freed * self.grain).sqrt()
    }

    fn is_real(&self, growth: Growth) -> bool {
        let exceeds_noise = |(share, deviations): (f64, f64)| {
            let tail = self.in_last(share * growth.seconds);
            tail.bytes >= deviations * self.noise(growth, tail.seconds)
        };
        growth.seconds >= SHORTEST_STRETCH.as_secs_f64()
            && growth.bytes >= LEAST_GROWTH.max(LEAST_SAMPLES * self.grain)
            && SIGNIFICANT.into_iter().all(exceeds_noise)
    }

    fn is_steady(&self, Growth { bytes, seconds }: Growth) -> bool {
        let since = [3.0, 2.0, 1.0].map(|thirds| self.in_last(seconds * thirds / 3.0).bytes);
        let thirds = [since[0] - since[1], since[1] - since[2], since[2]];
        // Half the mean rate, less what samples that come at random may fall short by.
        let keeps_up = |share: f64| {
            let tail = self.in_last(share * seconds);
            let expected = bytes * tail.seconds / seconds / 2.0;
            tail.bytes >= expected - (expected * self.grain).sqrt()
        };
        thirds.iter().all(|&third| third >= bytes / 12.0)
            && [1.0, 2.0, 3.0].into_iter().all(|pauses| keeps_up(pauses * LONGEST_PAUSE))
    }
}

/// Whether the whole heap bears the growth out. If sampling began late, a full cache seems to grow
/// while sampled entries replace older ones.
fn heap_has_grown(history: &[Point], growth: Growth) -> bool {
    let [_, .., last] = history else { return true };
    let age = |point: &Point| last.time.saturating_sub(point.time).as_secs_f64() / growth.seconds;
    let start = history.iter().rposition(|point| age(point) >= 1.0).unwrap_or(0);
    let early = history[start..].iter().filter(|point| age(point) >= 2.0 / 3.0);
    let late = history.iter().filter(|point| age(point) <= 1.0 / 3.0);
    let lowest = early.map(|point| point.charged).min().unwrap_or(0);
    let highest = late.map(|point| point.charged).max().unwrap_or(0);
    highest as f64 - lowest as f64 >= growth.bytes / 3.0
}

/// Each part, with what it has gained in the stretch of `growth`.
fn gains<'a>(
    parts: impl Iterator<Item = &'a Part<'a>>,
    growth: Growth,
) -> Vec<(&'a Part<'a>, i128)> {
    let gain = |part| Some(Series::of([part].into_iter(), 0)?.in_last(growth.seconds).bytes);
    parts.filter_map(|part| Some((part, gain(part)? as i128))).filter(|it| it.1 > 0).collect()
}

/// The place that has gained the most, and how a finding names it.
fn culprit(gains: &[(&Part, i128)]) -> Option<(Option<String>, String)> {
    let (place, via) = holders::heaviest_line(gains.iter().copied());
    let (part, _) = gains.iter().find(|(part, _)| part.place == place)?;
    let name = holder_name(&part.name, place.as_deref(), via.as_deref());
    Some((place, name))
}

/// `rest` ends the sentence.
fn finding(who: &str, growth: Growth, rest: Option<String>) -> (u64, Finding) {
    let per = |seconds: f64| Bytes((growth.bytes / growth.seconds * seconds) as usize);
    let evidence = format!(
        "{who} has gained about {} in the last {} ({} a second, or {} an hour){}.",
        per(growth.seconds),
        duration(Duration::from_secs_f64(growth.seconds)),
        per(1.0),
        per(3600.0),
        rest.unwrap_or_default()
    );
    (per(1.0).0 as u64, Finding { problem: Problem::SteadyGrowth, evidence, remedy: REMEDY })
}

pub(super) fn find(snapshot: &Snapshot) -> Vec<Finding> {
    let code = holders::code(snapshot.profile.as_ref());
    let scopes = holders::scopes(&snapshot.scopes);
    let interval = snapshot.profile.as_ref().map_or(0, |profile| profile.interval);
    let growth_of = |parts: &[&Part], interval| {
        let growth = Series::of(parts.iter().copied(), interval)?.steady_growth()?;
        heap_has_grown(&snapshot.history, growth).then_some(growth)
    };
    let (mut found, mut named) = (Vec::new(), Vec::new());
    // Scopes are sampled more finely than lines, so they show a leak sooner and give a better rate.
    for parts in Groups::of(&scopes, |part| part.scope) {
        let Some(growth) = growth_of(&parts, SCOPE_INTERVAL) else { continue };
        let inside = code.iter().filter(|part| part.scope == parts[0].scope);
        let (place, line) = culprit(&gains(inside, growth)).unzip();
        named.extend(place);
        let line = line.map(|line| format!(", above all in {line}"));
        found.push(finding(&format!("scope {}", parts[0].name), growth, line));
    }
    for line in Groups::of(code.iter().filter(|it| !named.contains(&it.place)), |it| &it.place) {
        let Some(growth) = growth_of(&line, interval) else { continue };
        let gains = gains(line.into_iter(), growth);
        let scope = holders::heaviest(gains.iter().map(|&(part, gain)| (part.scope, gain)));
        let scope = scope.flatten().map(|scope| format!(", above all in scope {scope}"));
        found.extend(culprit(&gains).map(|(_, line)| finding(&line, growth, scope)));
    }
    // A leak can be too slow, or spread too thinly, for any one line to show it yet.
    if found.is_empty()
        && let Some(growth) = Series::of_heap(&snapshot.history).and_then(|it| it.steady_growth())
    {
        let line = culprit(&gains(code.iter(), growth));
        let line = line.map(|(_, line)| format!(", perhaps in {line}")).unwrap_or_default();
        let rest = format!("{line}. A lower NODALLOC_PROFILE_INTERVAL gives more samples to go by");
        found.push(finding("the heap", growth, Some(rest)));
    }
    top(found, MOST_FINDINGS).into_iter().map(|(_, finding)| finding).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRAIN: f64 = (2 << 20) as f64;

    /// In how many of 200 runs growth is found. A run has 100 s, in which `births` samples come at
    /// random. `death` says when one is freed, given its birth and a number from 0 to 1.
    fn found(births: usize, death: fn(f64, f64) -> f64) -> usize {
        let run = |&seed: &u64| {
            let mut rng = fastrand::Rng::with_seed(seed);
            let life = |_| (rng.f64() * 100.0, rng.f64());
            let lives: Vec<_> = (0..births).map(life).map(|(at, it)| (at, death(at, it))).collect();
            let bytes = |is: &dyn Fn(f64, f64) -> bool| {
                lives.iter().filter(|&&(birth, death)| is(birth, death)).count() as f64 * GRAIN
            };
            let point = |time: f64| (time, bytes(&|birth, death| (birth..death).contains(&time)));
            let points = (0..=25).map(|at| point(f64::from(at) * 4.0)).collect();
            let freed = bytes(&|_, death| death <= 100.0);
            Series { points, grain: GRAIN, freed }.steady_growth().is_some()
        };
        (0..200).filter(run).count()
    }

    const NEVER: f64 = f64::MAX;

    #[test]
    fn growth_counts_only_if_the_heap_has_grown_too() {
        let history = |slope: usize| {
            let point = |second: usize| {
                let charged = 5000 + slope * second;
                Point { time: Duration::from_secs(second as u64), charged, held: charged }
            };
            (0..100).map(point).collect::<Vec<_>>()
        };
        let growth = Growth { bytes: 750.0, seconds: 75.0 };
        assert!(heap_has_grown(&history(10), growth) && !heap_has_grown(&history(0), growth));
    }

    #[test]
    fn leaks_are_found() {
        assert!(found(30, |_, _| NEVER) >= 170);
        assert!(found(200, |_, _| NEVER) >= 198);
        // One block in ten leaks, and a leak begins late.
        assert!(found(2000, |birth, luck| if luck < 0.1 { NEVER } else { birth + 0.1 }) >= 198);
        assert!(found(400, |birth, _| if birth > 55.0 { NEVER } else { birth }) >= 190);
    }

    #[test]
    fn caches_that_level_off_are_not() {
        // The oldest entry is evicted, or any entry, or none is added once it is full.
        let caches: [fn(f64, f64) -> f64; 4] = [
            |birth, _| birth + 20.0,
            |birth, _| birth + 55.0,
            |birth, luck| birth - 15.0 * luck.ln(),
            |birth, _| if birth < 70.0 { NEVER } else { birth },
        ];
        let mistaken = caches.map(|death| [20, 200, 2000].map(|births| found(births, death)));
        // Chance can still draw a slope, which `heap_has_grown` then refutes.
        assert!(mistaken.as_flattened().iter().sum::<usize>() <= 2, "{mistaken:?} of 200 each");
        assert_eq!(found(2000, |birth, _| if birth < 88.0 { NEVER } else { birth }), 0);
    }
}
