//! A program, and the conditions that it runs under.

/// Which allocator a program runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Glibc,
    /// `libnodalloc.so` in `LD_PRELOAD`.
    Preloaded,
    /// `NumaAlloc` as the global allocator.
    Global,
}

impl Way {
    /// The harness puts the name of the way into this variable.
    pub const VARIABLE: &str = "PROGRAMS_WAY";

    pub fn name(self) -> &'static str {
        match self {
            Self::Glibc => "glibc",
            Self::Preloaded => "preloaded",
            Self::Global => "global",
        }
    }

    pub(crate) fn is_current(self) -> bool {
        std::env::var(Self::VARIABLE).is_ok_and(|name| name == self.name())
    }
}

type Pairs = &'static [(&'static str, &'static str)];

#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    pub(crate) program: fn(),
    pub ways: &'static [Way],
    pub variables: Pairs,
    /// It runs in the guest with two nodes, as root and in a cgroup of its own.
    pub needs_guest: bool,
    /// Files of that cgroup, and what they hold when it starts.
    pub cgroup: Pairs,
    /// Files of the guest's kernel, and what they hold while it runs.
    pub kernel: Pairs,
    /// No other program runs beside it.
    pub is_alone: bool,
    /// Its system calls are a figure, with this many allowed beyond the usual share.
    pub spare_system_calls: Option<usize>,
}

/// The case that runs this function in every way, on the host.
macro_rules! case {
    ($program:ident) => {
        $crate::Case::new(stringify!($program), $program)
    };
}
pub(crate) use case;

impl Case {
    /// No conditions, as for a shape.
    pub const PLAIN: Self = Self::new("", || {});

    pub(crate) const fn new(name: &'static str, program: fn()) -> Self {
        Self {
            name,
            program,
            ways: &[Way::Glibc, Way::Preloaded, Way::Global],
            variables: &[],
            needs_guest: false,
            cgroup: &[],
            kernel: &[],
            is_alone: false,
            spare_system_calls: None,
        }
    }

    pub(crate) const fn only(self, ways: &'static [Way]) -> Self {
        Self { ways, ..self }
    }

    pub(crate) const fn only_malloc(self) -> Self {
        self.only(&[Way::Glibc, Way::Preloaded])
    }

    pub(crate) const fn only_nodalloc(self) -> Self {
        self.only(&[Way::Preloaded, Way::Global])
    }

    pub(crate) const fn with_variables(self, variables: Pairs) -> Self {
        Self { variables, ..self }
    }

    pub(crate) const fn in_guest(self) -> Self {
        Self { needs_guest: true, ..self }
    }

    pub(crate) const fn in_cgroup(self, cgroup: Pairs) -> Self {
        Self { cgroup, ..self.in_guest() }
    }

    pub(crate) const fn with_kernel(self, kernel: Pairs) -> Self {
        Self { kernel, ..self.in_guest().alone() }
    }

    pub(crate) const fn alone(self) -> Self {
        Self { is_alone: true, ..self }
    }

    pub(crate) const fn counting_system_calls(self, spare: usize) -> Self {
        Self { spare_system_calls: Some(spare), ..self }
    }
}
