//! Room that is set aside within a scope's budget.
//!
//! Allocations draw on one sum for each scope, without a lock. The oldest reservation counts as
//! used first, so that sum and the reservations' sizes say what each has left.

use core::fmt;
use core::sync::atomic::Ordering::*;

use super::hooks;
use super::record::Scope;
use super::refusal::{BudgetError, Refusal};

/// Room that [`Scope::reserve`] has set aside. Dropping it returns what has not been used.
#[must_use = "the room is returned when this is dropped"]
pub struct Reservation {
    scope: Scope,
    number: usize,
}

impl Reservation {
    pub(super) fn new(scope: Scope, bytes: usize) -> Result<Self, BudgetError> {
        let record = scope.record();
        if let Err(full) = record.set_aside(bytes) {
            hooks::ask_for_room(full, bytes);
            return Err(Refusal::new(full, bytes).explain());
        }
        let number = record.with_tickets(|tickets| {
            let number = tickets.last().map_or(0, |last| last.0 + 1);
            tickets.push((number, bytes));
            record.room.fetch_add(bytes, AcqRel);
            number
        });
        Ok(Self { scope, number })
    }

    /// This reservation's part of `room`.
    fn part(&self, tickets: &[(usize, usize)], room: usize) -> usize {
        let mut from_here = tickets.iter().skip_while(|it| it.0 != self.number).map(|it| it.1);
        let size = from_here.next().unwrap_or(0);
        room.saturating_sub(from_here.sum()).min(size)
    }

    /// The bytes that the scope's allocations have not drawn yet.
    pub fn remaining_bytes(&self) -> usize {
        let record = self.scope.record();
        record.with_tickets(|tickets| self.part(tickets, record.room.load(Relaxed)))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let record = self.scope.record();
        let rest = record.with_tickets(|tickets| {
            let without = |room| Some(room - self.part(tickets, room));
            let room = record.room.fetch_update(AcqRel, Relaxed, without).unwrap_or(0);
            let rest = self.part(tickets, room);
            tickets.retain(|ticket| ticket.0 != self.number);
            rest
        });
        // SAFETY: it has just been taken out of the room, and `self.scope` keeps the record.
        unsafe { record.return_room(rest) };
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation")
            .field("scope", &self.scope.path())
            .field("remaining_bytes", &self.remaining_bytes())
            .finish()
    }
}
