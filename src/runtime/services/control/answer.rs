//! What each request does.

use super::request::{Change, Question};
use super::server::Reply;
use super::status;
use crate::base::quota::PROCESS;
use crate::base::units::Bytes;
use crate::observe::{profile, report};
use crate::thread_cache::with_reentry_guard;
use crate::{reclaim, topology};

/// The caller is behind the re-entry guard.
pub(super) fn ask(question: Question) -> Reply {
    match question {
        Question::Status => Ok(status::figures().into_bytes()),
        Question::Code => Ok(status::code().into_bytes()),
        Question::Report(format) => {
            let mut body = Vec::new();
            report::write(&mut body, format).map_err(|error| error.to_string())?;
            Ok(body)
        }
    }
}

/// Makes the change, and says what now holds. The caller is not behind the re-entry guard, since
/// the program's reclaim passes run outside it.
pub(super) fn apply(change: Change) -> Reply {
    let say = |text: &dyn Fn() -> String| Ok(with_reentry_guard(text).into_bytes());
    let size = |limit: Option<usize>| limit.map_or("none".to_owned(), |it| Bytes(it).to_string());
    match change {
        Change::StartSampling(interval) => {
            interval.map_or_else(profile::start, profile::start_with_interval);
            say(&|| format!("sampling a stack in every {}", size(profile::latest_interval())))
        }
        Change::StopSampling => {
            profile::stop();
            say(&|| "sampling is off".to_owned())
        }
        Change::Trim => {
            let released = reclaim::trim();
            say(&|| format!("released {}", Bytes(released)))
        }
        Change::Limit { limit, is_forced } => {
            with_reentry_guard(|| {
                let (bytes, used) = (limit.map(topology::resolve), PROCESS.used());
                if !is_forced && bytes.is_some_and(|bytes| bytes < used) {
                    let (bytes, used) = (size(bytes), Bytes(used));
                    return Err(format!(
                        "the heap holds {used}, so its allocations would fail at once under a \
                         limit of {bytes}; --force sets it anyway"
                    ));
                }
                Ok(())
            })?;
            reclaim::set_limit(limit);
            say(&|| format!("the limit is {}", size(PROCESS.limit())))
        }
        Change::SoftLimit(limit) => {
            reclaim::set_soft_limit(limit);
            say(&|| format!("the soft limit is {}", size(reclaim::soft_limit())))
        }
    }
}
