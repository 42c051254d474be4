//! What `top` knows about a process, built up from readings.

use std::mem;
use std::time::Instant;

use anyhow::Result;

use super::history::History;
use crate::client::Heap;
use crate::discovery::Process;
use crate::status::{Holders, Status};

pub enum Reading {
    Figures(Instant, Process, Box<Status>),
    Code(Instant, Holders),
}

impl Reading {
    pub fn figures(heap: &Heap) -> Result<Self> {
        let (time, status) = (Instant::now(), heap.status()?);
        Ok(Self::Figures(time, Process::find(heap.process.id)?, status.into()))
    }

    pub fn code(heap: &Heap) -> Result<Self> {
        Ok(Self::Code(Instant::now(), heap.code()?))
    }
}

pub struct View {
    pub process: Process,
    pub status: Status,
    pub scopes: History,
    pub code: History,
}

impl View {
    pub fn of(heap: &Heap) -> Result<Self> {
        let (time, mut status) = (Instant::now(), heap.status()?);
        let mut scopes = History::default();
        scopes.add(time, mem::take(&mut status.scopes));
        Ok(Self { process: heap.process.clone(), status, scopes, code: History::default() })
    }

    pub fn add(&mut self, reading: Reading) {
        match reading {
            Reading::Figures(time, process, mut status) => {
                self.scopes.add(time, mem::take(&mut status.scopes));
                (self.process, self.status) = (process, *status);
            }
            Reading::Code(time, code) => self.code.add(time, code),
        }
    }
}
