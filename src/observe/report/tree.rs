//! The code view: stacks merged into a tree from the outermost call in.
//!
//! A run of calls without a real fork is one branch, so four levels are four decisions however
//! deep the stacks are. The first run is the trunk.

use super::advice::{Measure, Ranked, TOP};
use super::grouping::{Groups, top};
use super::snapshot::Profile;
use super::symbols::Frame;

const LEVELS: usize = 4;
/// A callee with this share of its caller continues the caller's branch.
const NO_FORK: f64 = 0.98;

/// The top three branches of the code, down to four levels. Frames of libraries and runtimes
/// are left out.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct CodeTree {
    /// The calls that nearly everything goes through, outermost first.
    pub trunk: Vec<Frame>,
    /// Where they lead.
    pub branches: Vec<Branch>,
}

/// A run of calls, and what they lead to.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Branch {
    /// The innermost function, and the cost of the branch.
    pub rank: Ranked,
    /// The calls, outermost first. Each function is shown at its most expensive line.
    pub calls: Vec<Frame>,
    /// The top three branches below it.
    pub branches: Vec<Branch>,
}

impl Branch {
    /// The calls before the last, in short, unless there are none.
    pub(super) fn route(&self) -> Option<String> {
        let names = |frames: &[Frame]| frames.iter().map(Frame::name).collect::<Vec<_>>();
        let route = match self.calls.split_last()?.1 {
            [] => return None,
            [first, _, .., before, last] => {
                vec![first.name(), "...".to_owned(), before.name(), last.name()]
            }
            few => names(few),
        };
        Some(route.join(" > "))
    }

    pub(super) fn place(&self) -> String {
        self.calls.last().map(Frame::place).unwrap_or_default()
    }
}

/// The rest of a stack, outermost first, and its amount.
type Stack<'a> = (&'a [usize], u64);

struct Builder<'a> {
    frames: &'a [Frame],
    names: Vec<String>,
    whole: u64,
}

fn sum(stacks: &[Stack]) -> u64 {
    stacks.iter().map(|&(_, amount)| amount).sum()
}

impl Builder<'_> {
    /// Groups stacks by their first function, and takes that off. Returns the top groups.
    fn forks<'a>(&self, stacks: &[Stack<'a>]) -> Vec<(Frame, Vec<Stack<'a>>)> {
        let mut lines = Groups::new();
        for &(stack, amount) in stacks {
            let Some((&first, rest)) = stack.split_first() else { continue };
            lines.value(first, || (first, Vec::new())).1.push((rest, amount));
        }
        // Each function's total, the amount and frame of its most expensive line, and its stacks.
        let mut functions = Groups::new();
        for (frame, mut stacks) in lines.values {
            let amount = sum(&stacks);
            let (total, (line, all)) =
                functions.value(self.names[frame].as_str(), || (0, ((0, frame), Vec::new())));
            (*total, *line) = (*total + amount, (amount, frame).max(*line));
            all.append(&mut stacks);
        }
        let groups = top(functions.values, TOP).into_iter();
        groups.map(|(_, ((_, frame), stacks))| (self.frames[frame].clone(), stacks)).collect()
    }

    /// Follows `stacks` to their next fork, adding to `calls`, and returns the branches there.
    fn follow(&self, calls: &mut Vec<Frame>, stacks: &[Stack], levels: usize) -> Vec<Branch> {
        let enough = sum(stacks) as f64 * NO_FORK;
        let mut forks = self.forks(stacks);
        while forks.first().is_some_and(|(_, stacks)| sum(stacks) as f64 >= enough) {
            let (frame, stacks) = forks.swap_remove(0);
            calls.push(frame);
            forks = self.forks(&stacks);
        }
        let Some(levels) = levels.checked_sub(1) else { return Vec::new() };
        let branch = |(frame, stacks): (Frame, Vec<Stack>)| {
            let mut calls = vec![frame];
            let branches = self.follow(&mut calls, &stacks, levels);
            self.branch(calls, sum(&stacks), branches)
        };
        forks.into_iter().map(branch).collect()
    }

    fn branch(&self, calls: Vec<Frame>, amount: u64, branches: Vec<Branch>) -> Branch {
        let name = calls.last().map(Frame::name).unwrap_or_default();
        Branch { rank: Ranked::new(name, amount, self.whole), calls, branches }
    }
}

impl CodeTree {
    pub(super) fn new(profile: &Profile, measure: Measure, whole: u64) -> Option<Self> {
        let counted = profile.sites.iter().filter(|site| measure.of(&site.usage) > 0);
        let own: Vec<_> =
            counted.map(|site| (profile.own_frames(site), measure.of(&site.usage))).collect();
        let stacks: Vec<_> = own.iter().map(|(frames, amount)| (&**frames, *amount)).collect();
        let names = profile.frames.iter().map(Frame::name).collect();
        let builder = Builder { frames: &profile.frames, names, whole: whole.max(sum(&stacks)) };

        let mut trunk = Vec::new();
        let mut branches = builder.follow(&mut trunk, &stacks, LEVELS);
        let below: u64 = branches.iter().map(|branch| branch.rank.amount).sum();
        // Where the trunk's last function allocates much itself, it must be shown too.
        let itself = stacks.iter().filter(|(stack, _)| stack.len() == trunk.len());
        if itself.map(|&(_, amount)| amount).sum::<u64>() > below / 4 && !trunk.is_empty() {
            trunk.clear();
            branches = builder.follow(&mut trunk, &stacks, LEVELS - 1);
            branches = vec![builder.branch(vec![trunk.pop()?], sum(&stacks), branches)];
        }
        (!branches.is_empty()).then_some(Self { trunk, branches })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::profile::Usage;
    use crate::observe::report::Site;

    /// Stacks are names with spaces between, outermost first. Shows the tree as `trunk: branches`.
    fn outline(stacks: &[(&str, usize)]) -> String {
        fn names(frames: &[Frame]) -> String {
            frames.iter().map(Frame::name).collect::<Vec<_>>().join(" ")
        }
        fn show(branches: &[Branch]) -> String {
            let each = |it: &Branch| {
                format!("({} {}{})", names(&it.calls), it.rank.amount, show(&it.branches))
            };
            branches.iter().map(each).collect()
        }
        let mut profile = Profile::default();
        for &(stack, live) in stacks {
            let frame = |name: &str| Frame { function: Some(name.into()), ..Frame::default() };
            let first = profile.frames.len();
            profile.frames.extend(stack.rsplit(' ').map(frame));
            let (stack, usage) = (first..profile.frames.len(), Usage { live, ..Usage::default() });
            profile.sites.push(Site { stack: stack.collect(), usage, ..Site::default() });
        }
        let tree = CodeTree::new(&profile, Measure::LiveBytes, 0).unwrap();
        format!("{}: {}", names(&tree.trunk), show(&tree.branches))
    }

    #[test]
    fn the_trunk_is_skipped_and_three_branches_are_kept() {
        let stacks = [("m r a", 100), ("m r b x", 400), ("m r c", 300), ("m r d", 200), ("z", 1)];
        assert_eq!(outline(&stacks), "m r: (b x 400)(c 300)(d 200)");
    }

    #[test]
    fn there_are_four_levels() {
        let stacks = ["m a1", "m a b1", "m a b c1", "m a b c d1", "m a b c d e1", "m a b c d e2"];
        let expected = "m: (a 5(b 4(c 3(d 2)(d1 1))(c1 1))(b1 1))(a1 1)";
        assert_eq!(outline(&stacks.map(|stack| (stack, 1))), expected);
    }

    #[test]
    fn a_function_that_allocates_itself_is_not_lost_in_the_trunk() {
        assert_eq!(outline(&[("m load alloc::vec::grow", 9)]), "m: (load 9)");
        assert_eq!(outline(&[("m load", 9), ("m load parse", 3)]), "m: (load 12(parse 3))");
    }
}
