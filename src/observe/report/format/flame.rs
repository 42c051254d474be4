//! The flame graph: nested boxes that the page's style sheet lays out and zooms, without a script.

use maud::{Markup, html};

use crate::base::debug::OneLine;
use crate::observe::report::grouping::{Groups, top};
use crate::observe::report::holders::heaviest;
use crate::observe::report::symbols::Origin;
use crate::observe::report::{Frame, Measure, Profile, Site};

/// Browsers flatten elements that nest much deeper.
const MOST_ROWS: usize = 100;
/// A box narrower than the whole divided by this is left out.
const MOST_BOXES_IN_ROW: usize = 500;

/// The rest of a stack, outermost first, and its amount.
type Stack<'a> = (&'a [usize], u64);

struct Graph<'a> {
    frames: &'a [Frame],
    names: Vec<String>,
    measure: Measure,
    whole: u64,
}

pub(super) fn graph(profile: &Profile, measure: Measure) -> Markup {
    let counted = profile.sites.iter().filter(|site| measure.of(&site.usage) > 0);
    let own: Vec<_> = counted.map(|site| (rows(profile, site), measure.of(&site.usage))).collect();
    let stacks: Vec<_> = own.iter().map(|(frames, amount)| (&**frames, *amount)).collect();
    let names = profile.frames.iter().map(Frame::name).collect();
    let graph = Graph { frames: &profile.frames, names, measure, whole: sum(&stacks) };
    html! {
        p.quiet {
            (measure.title()) ", callers above. Libraries are folded into the grey call that "
            "enters them. Click a box to widen it, and outside to go back."
        }
        .flame { (graph.row(&stacks, MOST_ROWS)) }
    }
}

/// The program's frames, and then the function of a library that the last of them calls.
fn rows(profile: &Profile, site: &Site) -> Vec<usize> {
    let mut rows = profile.own_frames(site);
    let callees = site.stack.iter().copied().take_while(|frame| Some(frame) != rows.last());
    let library = callees.filter(|&it| Origin::of(&profile.frames[it]) != Origin::Language).last();
    rows.extend(library);
    rows
}

fn sum(stacks: &[Stack]) -> u64 {
    stacks.iter().map(|&(_, amount)| amount).sum()
}

impl Graph<'_> {
    /// A box for each function that comes first in some of `stacks`.
    fn row(&self, stacks: &[Stack], rows_left: usize) -> Markup {
        let deeper = stacks.iter().copied().filter(|(frames, _)| !frames.is_empty());
        let groups = Groups::of(deeper, |(frames, _)| &self.names[frames[0]]);
        let groups = groups.into_iter().map(|group| (sum(&group), group));
        let shown = groups.filter(|(amount, _)| *amount > self.whole / MOST_BOXES_IN_ROW as u64);
        let above = sum(stacks) as f64;
        html! {
            @for (amount, group) in top(shown.collect(), MOST_BOXES_IN_ROW) {
                @let lines = group.iter().map(|&(frames, amount)| (frames[0], amount.into()));
                @let frame = &self.frames[heaviest(lines).unwrap_or_default()];
                @let (name, amount_shown) = (frame.name(), self.measure.show(amount));
                @let percent = 100.0 * amount as f64 / self.whole as f64;
                @let title = format!("{name} ({amount_shown}, {percent:.1}%) at {}", frame.place());
                div tabindex="-1" style=(format!("--share:{:.2}%", 100.0 * amount as f64 / above)) {
                    p.library[Origin::of(frame) != Origin::Program] title=(OneLine(&title)) {
                        (OneLine(&name)) " " small { (amount_shown) }
                    }
                    @if rows_left > 1 {
                        @let rest: Vec<_> = group.iter().map(|&(frames, it)| (&frames[1..], it)).collect();
                        div { (self.row(&rest, rows_left - 1)) }
                    }
                }
            }
        }
    }
}
