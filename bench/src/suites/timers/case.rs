//! The cases, with names such as `reset-10k-earlier`.

use std::fmt;

use anyhow::{Context, Result};

/// `peers/timers/script.h` numbers these in the same order.
#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    /// Cancel a timer and add another.
    Churn,
    Reset,
    /// Let timers fire, and add one for each that did.
    Fire,
    Lateness,
    /// Churn, while the suite watches the memory.
    Memory,
}

/// How each deadline relates to those before it. Also numbered in C.
#[derive(Clone, Copy, PartialEq)]
pub enum Pattern {
    Random,
    Equal,
    Later,
    Earlier,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Case {
    pub work: Work,
    pub live: usize,
    pub pattern: Pattern,
    /// Words of data that each callback carries.
    pub words: usize,
    /// Whether the server's ways to reach a timer take part.
    pub server: bool,
}

const TIMED: [Work; 3] = [Work::Churn, Work::Reset, Work::Fire];

impl Case {
    pub fn all() -> Vec<Self> {
        let small = |work| Self::new(work, 10_000);
        let mut cases = Vec::from_iter(Self::headlines());
        cases.extend([
            Self::new(Work::Lateness, 0),
            Self::new(Work::Memory, 100_000),
        ]);
        cases.extend(TIMED.map(|work| Self {
            server: true,
            ..small(work)
        }));
        for live in [100, 3_000_000] {
            cases.extend(TIMED.map(|work| Self::new(work, live)));
        }
        let patterns = [
            (Work::Churn, Pattern::Equal),
            (Work::Fire, Pattern::Equal),
            (Work::Churn, Pattern::Later),
            (Work::Reset, Pattern::Later),
            (Work::Reset, Pattern::Earlier),
        ];
        cases.extend(patterns.map(|(work, pattern)| Self {
            pattern,
            ..small(work)
        }));
        for work in [Work::Churn, Work::Fire] {
            cases.extend([0, 2, 8].map(|words| Self {
                words,
                ..small(work)
            }));
        }
        cases
    }

    /// The six whose mean has a target.
    pub fn headlines() -> impl Iterator<Item = Self> {
        TIMED
            .into_iter()
            .flat_map(|work| [10_000, 1_000_000].map(|live| Self::new(work, live)))
    }

    pub fn is_headline(self) -> bool {
        Self::headlines().any(|case| case == self)
    }

    pub fn named(name: &str) -> Result<Self> {
        Self::all()
            .into_iter()
            .find(|case| case.to_string() == name)
            .context("no such case")
    }

    /// The least delay and the range above it, in microseconds.
    pub fn delays(self) -> (u64, u64) {
        match (self.work, self.live as u64) {
            (Work::Fire, live @ ..=10_000) => (1000, 10 * live),
            // No more fall due per second than all contenders together can fire on one core.
            (Work::Fire, live) => (1000, 50 * live),
            // None falls due during a run.
            _ => (1_000_000_000, 1_000_000_000),
        }
    }

    fn new(work: Work, live: usize) -> Self {
        Self {
            work,
            live,
            pattern: Pattern::Random,
            words: 1,
            server: false,
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.work {
            Work::Churn => "cancel+add",
            Work::Reset => "reset",
            Work::Fire => "add+fire",
            Work::Lateness => return f.write_str("lateness"),
            Work::Memory => "memory",
        })?;
        match self.live {
            1_000_000.. => write!(f, "-{}M", self.live / 1_000_000)?,
            1000.. => write!(f, "-{}k", self.live / 1000)?,
            _ => write!(f, "-{}", self.live)?,
        }
        f.write_str(match self.pattern {
            Pattern::Random => "",
            Pattern::Equal => "-equal",
            Pattern::Later if self.work == Work::Reset => "-later",
            Pattern::Later => "-rising",
            Pattern::Earlier => "-earlier",
        })?;
        if self.words != 1 {
            write!(f, "-{}B", 8 * self.words)?;
        }
        f.write_str(if self.server { "-server" } else { "" })
    }
}
