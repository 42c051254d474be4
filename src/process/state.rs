//! The allocator of each node. The first lookup decides every node at once; each back end is built
//! when its node is first used.

use core::fmt;

use allocator_api2::vec::Vec;

use super::builtin::{self, complain};
use super::choice::{self, Choice};
use super::config::Config;
use super::node_allocator::{LookupError, NodeAllocator, SystemBackend};
use super::slot::BackendCell;
use crate::base::debug::{self, Event, Name};
use crate::base::quota::{Quota, Quotas};
use crate::base::settings::{BackendChoice, HugePages, NumaMode, ProfileMode};
use crate::base::units::{Bytes, NodeId};
use crate::process::registry::{Circumstances, Context, OwnedBackend, Registry, Visitors};
use crate::sys::sync::OnceLock;
use crate::sys::{self, MemoryPolicy, Pages};
use crate::thread_cache;
use crate::toolkit::arenas;
use crate::toolkit::backend::Backend;
use crate::toolkit::source::Visitor;
use crate::toolkit::tracking::Tracking;
use crate::topology::{self, Topology};

/// Gives each node an allocator, from the factories of a [`Registry`].
///
/// [`global`](Self::global) is the one under the global allocator. Others are ordinary values, for
/// frameworks and tests: they read no variables, and give all their memory back when dropped.
///
/// ```
/// use nodalloc::{Config, Limit, ProcessState};
///
/// let state = ProcessState::new(Config::new().node_limit(Limit::Bytes(1 << 20)));
/// let here = state.allocator(state.topology().home_node())?;
/// let mut bytes = allocator_api2::vec::Vec::<u8, _>::new_in(here);
/// assert!(bytes.try_reserve_exact(2 << 20).is_err());
/// assert!(bytes.try_reserve_exact(1 << 20).is_ok());
/// # Ok::<(), nodalloc::LookupError>(())
/// ```
pub struct ProcessState {
    config: Config,
    registry: Registry,
    /// `None` stands for the machine that the process runs on.
    topology: Option<Topology>,
    pub(super) is_global: bool,
    pub(crate) is_system_allocator: bool,
    decision: OnceLock<Decision>,
}

pub(super) struct Decision {
    circumstances: Circumstances,
    /// The global state leaves this and its nodes' unused: it has the process's.
    quota: Quota,
    /// By node number.
    nodes: Vec<Node, Pages>,
}

#[derive(Default)]
struct Node {
    choice: Option<Choice>,
    backend: BackendCell,
    quota: Quota,
}

impl ProcessState {
    /// A state over the [standard](Registry::standard) registry.
    pub fn new(config: Config) -> Self {
        Self::with_registry(config, Registry::standard())
    }

    /// A state over `registry`, which the factories and visitors of `config` join.
    pub fn with_registry(mut config: Config, registry: Registry) -> Self {
        config.factories.iter().for_each(|&factory| complain(registry.register(factory)));
        config.visitors.0.iter().for_each(|&visitor| complain(registry.declare_visitor(visitor)));
        if let Err(error) = config.backend.check() {
            sys::print_line(format_args!(
                "ignoring back end {}: {error}",
                Name::new(config.backend.0)
            ));
            config.backend = BackendChoice::default();
        }
        if config.report.is_some() {
            config.profile = config.profile.max(ProfileMode::Sample);
        }
        let decision = OnceLock::new();
        Self {
            config,
            registry,
            topology: None,
            is_global: false,
            is_system_allocator: false,
            decision,
        }
    }

    /// This state on another machine, such as one [from a copy of sysfs](Topology::from_sysfs).
    /// Every node is decided anew.
    #[must_use]
    pub fn on(self, topology: Topology) -> Self {
        Self { topology: Some(topology), decision: OnceLock::new(), ..self }
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The registry. It takes more factories and visitors until the first lookup.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// The machine.
    pub fn topology(&self) -> &Topology {
        self.topology.as_ref().unwrap_or_else(|| Topology::current())
    }

    /// The allocator of `node`, or of the nearest node with memory that this process may use.
    /// Once a node's allocator is built, this takes no lock.
    pub fn allocator(&self, node: NodeId) -> Result<NodeAllocator<'_>, LookupError> {
        let (decision, topology) = (self.decision(), self.topology());
        topology.check_exists(node).map_err(LookupError::Node)?;
        let node = topology.nearest_memory(node);
        let factory = &self.choice(node).ok_or(LookupError::NoFactory(node))?.factory;
        let not_built = || LookupError::NotBuilt(node, factory.name().into());
        let backend = (!factory.is_system()).then(|| self.backend(node).ok_or_else(not_built));
        let quotas = match self.is_global {
            true => Quotas::of(Some(node)),
            false => Quotas { node: &decision.nodes[node.index()].quota, process: &decision.quota },
        };
        let backend = backend.transpose()?.unwrap_or(&SystemBackend);
        Ok(NodeAllocator {
            node,
            factory: factory.name(),
            backend,
            quotas,
            is_global: self.is_global,
        })
    }

    /// Whether each node gets memory of its own. It does not on a machine with one node, with NUMA
    /// turned off, or under a policy inherited from `numactl`.
    pub fn places_memory(&self) -> bool {
        self.decision().circumstances.places_memory
    }

    /// The name of the factory that `node` got. It is empty if none accepted, or there is no such node.
    pub fn factory_name(&self, node: NodeId) -> Name {
        self.choice(node).map_or("", |choice| choice.factory.name()).into()
    }

    /// Under [`ProfileMode::Track`], the records of the back ends that `node` has so far. The global
    /// allocator builds one for each placement, and asks them for slabs and larger blocks.
    pub fn tracking(&self, node: NodeId) -> impl Iterator<Item = &Tracking<OwnedBackend>> {
        let own = self.decision().nodes.get(node.index()).and_then(|node| node.backend.get());
        let further = OwnedBackend::leaked_tracking(node).filter(|_| self.is_global);
        own.and_then(OwnedBackend::tracking).into_iter().chain(further)
    }

    /// Whether `node` is left to the system allocator.
    pub(crate) fn uses_base(&self, node: NodeId) -> bool {
        self.choice(node).is_some_and(|choice| choice.factory.is_system())
    }

    /// Whether no node has a user's back end.
    pub(crate) fn uses_only_builtins(&self) -> bool {
        let mut choices = self.decision().nodes.iter().filter_map(|node| node.choice.as_ref());
        choices.all(|choice| builtin::includes(&choice.factory))
    }

    pub(crate) fn any_base(&self) -> bool {
        self.topology().nodes().iter().any(|node| self.uses_base(node))
    }

    /// The node's own back end. `None` for `base`, and if it cannot be built now.
    #[inline]
    pub(crate) fn backend(&self, node: NodeId) -> Option<&dyn Backend> {
        let slot = &self.decision().nodes.get(node.index())?.backend;
        slot.get().or_else(|| slot.fill(self.build(node, self.own_policy(node))?)).map(|it| &**it)
    }

    /// The nodes' own back ends, as far as they have been built.
    pub(super) fn built(&self) -> impl Iterator<Item = &dyn Backend> {
        let nodes = self.decision.get().into_iter().flat_map(|decision| &decision.nodes);
        nodes.filter_map(|node| Some(&**node.backend.get()?))
    }

    /// The policy of the node's own back end.
    pub(crate) fn own_policy(&self, node: NodeId) -> MemoryPolicy {
        let bound = self.places_memory() && self.config.numa == NumaMode::Local;
        if bound { MemoryPolicy::Preferred(node) } else { MemoryPolicy::Inherit }
    }

    /// A further back end from the factory of `node`.
    #[cold]
    pub(crate) fn build(&self, node: NodeId, policy: MemoryPolicy) -> Option<OwnedBackend> {
        let Choice { factory, named } = *self.choice(node)?;
        let context = self.context(node, &self.decision().circumstances);
        let build = || factory.build(&Context { named, policy, ..context });
        // Arenas that are built behind the guard leave it to their users to count their blocks.
        let backend =
            if self.is_global { thread_cache::with_reentry_guard(build) } else { build() }?;
        if self.config.profile == ProfileMode::Track {
            backend.tracked(node)
        } else {
            Some(backend)
        }
    }

    fn choice(&self, node: NodeId) -> Option<&Choice> {
        self.decision().nodes.get(node.index())?.choice.as_ref()
    }

    fn context<'a>(&'a self, node: NodeId, circumstances: &'a Circumstances) -> Context<'a> {
        let policy = MemoryPolicy::Inherit;
        Context { node, topology: self.topology(), circumstances, named: false, policy }
    }

    #[inline]
    pub(super) fn decision(&self) -> &Decision {
        self.decision.get_or_init(|| self.decide())
    }

    /// Whether memory is placed, and how the log puts it.
    fn numa_state(&self) -> (bool, &'static str) {
        match self.config.numa {
            NumaMode::Off => (false, "off"),
            _ if !self.topology().is_numa() => (false, "not needed on one node"),
            _ if sys::inherits_policy() => (false, "left to the inherited policy"),
            NumaMode::Local => (true, "local"),
            NumaMode::FirstTouch => (true, "first-touch"),
            NumaMode::Interleave => (true, "interleave"),
        }
    }

    #[cold]
    fn decide(&self) -> Decision {
        let entries = self.registry.seal();
        for factory in &entries.factories {
            let (priority, location) = (factory.priority(), factory.location());
            debug::emit(Event::Registered { factory: factory.name().into(), priority, location });
        }
        let Config { backend: setting, use_bfc, huge_pages, node_limit, limit, .. } = self.config;
        let (places_memory, numa) = self.numa_state();
        let circumstances = Circumstances {
            places_memory,
            use_bfc,
            is_system_allocator: self.is_system_allocator,
            is_global: self.is_global,
            huge_pages,
            visitors: Visitors::new(&entries.visitors),
        };
        let [node_limit, total_limit] = [node_limit, limit].map(|it| it.map(topology::resolve));
        let limit = [node_limit, total_limit].into_iter().flatten().min().map(Bytes);

        let online = self.topology().nodes();
        choice::check_names(setting, &entries.factories, &online);
        let mut nodes = Vec::new_in(Pages);
        let len = online.iter().last().map_or(0, |last| last.index() + 1);
        // Without a table no node has a factory, and every allocation fails cleanly.
        if nodes.try_reserve_exact(len).is_ok() {
            nodes.resize_with(len, Node::default);
        }
        for node in online.iter() {
            let choice =
                choice::choose(&entries.factories, setting, self.context(node, &circumstances));
            if let (Some(Choice { factory, named }), Some(entry)) =
                (choice, nodes.get_mut(node.index()))
            {
                let reason =
                    if named { "named in the settings" } else { "highest priority to accept" };
                debug::emit(Event::Chosen {
                    node,
                    factory: factory.name().into(),
                    reason,
                    limit,
                    numa,
                });
                entry.choice = choice;
                entry.quota.set_limit(node_limit);
            }
        }
        self.log_features(&circumstances);
        if self.is_global {
            arenas::set_limits(total_limit, node_limit);
        }
        let quota = Quota::new();
        quota.set_limit(total_limit);
        Decision { circumstances, quota, nodes }
    }

    fn log_features(&self, circumstances: &Circumstances) {
        let Config { huge_pages, release_after, profile, report, .. } = self.config;
        let features = [
            ("numa", sys::MAPS_PAGES, circumstances.places_memory),
            ("visitors", sys::MAPS_PAGES, !circumstances.visitors.is_empty()),
            ("huge-pages", sys::MAPS_PAGES, huge_pages != HugePages::Never),
            ("timed-release", sys::MAPS_PAGES, release_after.is_some()),
            ("tracking", true, profile == ProfileMode::Track),
            ("report", true, report.is_some()),
            ("hwloc", cfg!(feature = "hwloc"), true),
        ];
        for (name, compiled, wanted) in features {
            debug::emit(Event::Feature { name, compiled, active: compiled && wanted });
        }
    }
}

impl fmt::Debug for ProcessState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProcessState").field("config", &self.config).finish_non_exhaustive()
    }
}
