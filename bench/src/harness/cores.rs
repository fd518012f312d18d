//! Which core does what.

use anyhow::{Context, Result};

use crate::sys;

#[derive(Clone, Copy)]
pub struct Cores {
    pub generator: usize,
    pub contenders: usize,
}

impl Cores {
    /// The first and the last core of the mask. Contenders get the last, since the first tends to
    /// take more interrupts.
    pub fn allowed() -> Result<Self> {
        let cores = sys::allowed_cores()?;
        let (&generator, &contenders) = cores.first().zip(cores.last()).context("no core")?;
        Ok(Self {
            generator,
            contenders,
        })
    }

    pub fn both(self) -> [usize; 2] {
        [self.generator, self.contenders]
    }
}
