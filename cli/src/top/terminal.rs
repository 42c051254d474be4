//! Drawing on the terminal, and leaving it as it was found.

use std::io::{self, Write};
use std::time::Duration;

use crossterm::style::{ContentStyle, PrintStyledContent, Stylize};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, queue};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::screen::{Line, Tone};
use crate::output::one_line;

const CONTROL_C: u8 = 3;
const ESCAPE: u8 = 27;

pub struct Terminal {
    /// What was drawn last. Drawing it again would clear the user's selection.
    frame: Vec<u8>,
}

pub enum Key {
    Quit,
    SwitchSampling,
}

/// Fills `width` columns. Long text loses its middle: the figures and the file's line are at the ends.
fn fitted(text: &str, width: usize) -> String {
    fn within(columns: usize, chars: impl Iterator<Item = char>) -> Vec<char> {
        let mut used = 0;
        chars
            .take_while(|c| {
                used += c.width().unwrap_or(0);
                used <= columns
            })
            .collect()
    }
    let mut text = one_line(text);
    if text.width() > width {
        let tail = within(width / 3, text.chars().rev());
        let head = within((width - width / 3).saturating_sub(1), text.chars());
        text = head.into_iter().chain(['…']).chain(tail.into_iter().rev()).collect();
    }
    let padding = " ".repeat(width.saturating_sub(text.width()));
    text + &padding
}

impl Terminal {
    pub fn open() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let terminal = Self { frame: Vec::new() };
        execute!(io::stdout(), EnterAlternateScreen, terminal::DisableLineWrap, cursor::Hide)?;
        Ok(terminal)
    }

    /// Draws the lines that `lines` makes for a height, and `footer` below them.
    pub fn draw(&mut self, lines: impl FnOnce(usize) -> Vec<Line>, footer: Line) -> io::Result<()> {
        let (width, height) = Some(terminal::size()?).filter(|size| size.1 > 0).unwrap_or((80, 24));
        let mut lines = lines(usize::from(height) - 1);
        lines.resize(usize::from(height) - 1, (Tone::Plain, String::new()));
        let mut frame = Vec::new();
        for (number, (tone, text)) in (0..).zip(lines.into_iter().chain([footer])) {
            let style = match tone {
                Tone::Plain => ContentStyle::new(),
                Tone::Title => ContentStyle::new().bold(),
                Tone::Heading => ContentStyle::new().reverse(),
                Tone::Alarm => ContentStyle::new().bold().red(),
            };
            let text = PrintStyledContent(style.apply(fitted(&text, width.into())));
            queue!(frame, cursor::MoveTo(0, number), Clear(ClearType::CurrentLine), text)?;
        }
        if frame != self.frame {
            io::stdout().write_all(&frame)?;
            self.frame = frame;
        }
        io::stdout().flush()
    }

    /// Waits up to `timeout` for a key. Crossterm's reader would spin once the terminal hangs up.
    pub fn next_key(&self, timeout: Duration) -> io::Result<Option<Key>> {
        let (input, mut typed) = (io::stdin(), [0; 64]);
        let timeout = timeout.try_into().map_err(io::Error::other)?;
        if let Ok(0) | Err(Errno::INTR) =
            poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&timeout))
        {
            return Ok(None);
        }
        let count = rustix::io::read(&input, &mut typed).unwrap_or(0);
        Ok(match typed[..count] {
            [] | [ESCAPE] | [b'q' | b'Q' | CONTROL_C, ..] => Some(Key::Quit),
            [b's' | b'S'] => Some(Key::SwitchSampling),
            _ => None,
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        drop(execute!(io::stdout(), cursor::Show, terminal::EnableLineWrap, LeaveAlternateScreen));
        drop(terminal::disable_raw_mode());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_fills_its_width_and_stays_text() {
        assert_eq!(fitted("a\x1b[2J", 12), "a\\u{1b}[2J  ");
        assert_eq!(fitted("0123456789abcdef", 9), "01234…def");
        assert_eq!(fitted("読み込み中のデータ", 9), "読み…タ  ");
    }
}
