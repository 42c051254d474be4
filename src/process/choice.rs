//! Choosing a factory for each node, and saying why.

use core::fmt;

use crate::base::debug::{self, Event, Name};
use crate::base::settings::{BackendChoice, same_word};
use crate::base::units::{NodeId, NodeSet};
use crate::process::registry::{Answer, Context, Factory};
use crate::sys;

/// The factory that a node got.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    pub factory: Factory,
    /// Whether it won because the settings name it.
    pub named: bool,
}

/// The first of `factories` that accepts.
fn first_to_accept<'a>(
    mut factories: impl Iterator<Item = &'a Factory>,
    context: &Context<'_>,
) -> Option<Choice> {
    let accepts = |factory: &&Factory| {
        let answer = factory.ask(context);
        let (Answer::Accept(reason) | Answer::Decline(reason)) = answer;
        let accepted = matches!(answer, Answer::Accept(_));
        let factory = factory.name().into();
        debug::emit(Event::Asked { node: context.node, factory, accepted, reason });
        accepted
    };
    factories.find(accepts).map(|&factory| Choice { factory, named: context.named })
}

/// The factory that `setting` names for the context's node, or else the first that accepts.
pub(super) fn choose(
    factories: &[Factory],
    setting: BackendChoice<'_>,
    mut context: Context<'_>,
) -> Option<Choice> {
    let name = setting.name_for(context.node);
    let is_named = |factory: &&Factory| name.is_some_and(|name| same_word(name, factory.name()));
    context.named = true;
    if let Some(choice) = first_to_accept(factories.iter().filter(is_named), &context) {
        return Some(choice);
    }
    if let Some(name) = name {
        let node = context.node;
        let mut problem = "no factory has the name in the settings";
        if factories.iter().any(|factory| is_named(&factory)) {
            problem = "the factory that the settings name declines";
            let name = Name::new(name);
            sys::print_line(format_args!(
                "ignoring NODALLOC_BACKEND for node {node}: {name} declines"
            ));
        }
        debug::emit(Event::Fallback { node: Some(node), problem, remedy: "choosing by priority" });
    }
    context.named = false;
    first_to_accept(factories.iter().filter(|factory| !is_named(factory)), &context)
}

/// Prints a line for each part of `setting` that is about no factory or no node, or that a later
/// part overrides.
pub(super) fn check_names(setting: BackendChoice<'_>, factories: &[Factory], nodes: &NodeSet) {
    let names = || factories.iter().map(Factory::name).chain(["auto"]);
    for (at, (range, name)) in setting.entries().enumerate() {
        let ignore = |why: fmt::Arguments<'_>| {
            sys::print_line(format_args!(
                "ignoring {} in NODALLOC_BACKEND: {why}",
                Name::new(name)
            ));
        };
        if !names().any(|known| same_word(known, name)) {
            let list =
                fmt::from_fn(|f| names().try_for_each(|name| write!(f, " {}", Name::new(name))));
            ignore(format_args!("expected one of{list}"));
        } else if let Some(range) = range {
            let ours = || nodes.iter().filter(|node| range.contains(&node.index()));
            let later = || setting.entries().skip(at + 1).filter_map(|(range, _)| range);
            let is_named_again = |node: &NodeId| later().any(|it| it.contains(&node.index()));
            let again: NodeSet = ours().filter(is_named_again).collect();
            if ours().next().is_none() {
                let first = range.start();
                ignore(format_args!("there is no node {first}; this machine has nodes {nodes}"));
            } else if !again.is_empty() {
                let name = Name::new(name);
                sys::print_line(format_args!(
                    "ignoring {name} in NODALLOC_BACKEND for node {again}: a later entry names it too"
                ));
            }
        }
    }
}
