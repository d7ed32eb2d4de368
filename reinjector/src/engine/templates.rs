//! Remembers the kinds of data frame that have lately arrived, so that the next frame of each kind
//! need not be parsed or classified.

use super::rewrite::Rewrite;
use spillway::wire::{Encapsulation, HeaderTemplate, Opcode, Roce};

/// How many kinds are remembered. A frame of none of them is compared with all.
const KINDS: usize = 16;

/// The engine clears this whenever a setting changes that a [`Rewrite`] depends on.
#[derive(Default)]
pub(super) struct Templates {
    kinds: Vec<Kind>,
    /// The kind that last matched, and the one that is replaced next.
    last: usize,
    oldest: usize,
    /// Whether a kind may still be added in this batch. Traffic of very many kinds thus spends
    /// little time on templates that are never used.
    pub may_learn: bool,
}

struct Kind {
    template: HeaderTemplate,
    rewrite: Rewrite,
    /// Whether frames of this kind can differ in what their tunnel's id means.
    needs_id: bool,
}

impl Templates {
    pub fn new() -> Self {
        Self { kinds: Vec::with_capacity(KINDS), ..Self::default() }
    }

    pub fn clear(&mut self) {
        self.kinds.clear();
    }

    /// Reads the frame of `len` bytes that starts with `head`, if it is data of a known kind and ends
    /// with its ICRC. Returns its rewrite, its headers and its tunnel's id. The id is 0 if no setting
    /// depends on it.
    #[inline(always)]
    pub fn read(
        &mut self,
        head: &[u8],
        len: usize,
        mark_tunnel: Option<u32>,
    ) -> Option<(&Rewrite, Roce, u32)> {
        let padded;
        let start = match head.first_chunk() {
            Some(start) => start,
            None => {
                padded = pad(head);
                &padded
            }
        };
        let kind = match self.kinds.get(self.last) {
            Some(kind) if kind.template.matches(start) => kind,
            _ => {
                self.last = self.kinds.iter().position(
                    #[inline(always)]
                    |kind| kind.template.matches(start),
                )?;
                &self.kinds[self.last]
            }
        };
        let Kind { template, rewrite, needs_id } = kind;
        let roce = template
            .read(start, len)
            .filter(|it| it.opcode != Opcode::CNP && head.len() >= template.headers_len())?;
        let id = match needs_id {
            true => Some(template.tunnel_id(start)).filter(|id| Some(*id) != mark_tunnel)?,
            false => 0,
        };
        Some((rewrite, roce, id))
    }

    /// Remembers the kind of a data frame that was parsed in full.
    pub fn learn(
        &mut self,
        head: &[u8],
        (encap, roce): (&Encapsulation, &Roce),
        rewrite: Rewrite,
        needs_id: bool,
    ) {
        if !std::mem::take(&mut self.may_learn) {
            return;
        }
        // A frame of a known kind may have been turned down for its padding or its opcode.
        let start = pad(&head[..head.len().min(HeaderTemplate::LEN)]);
        let is_new = !self.kinds.iter().any(|kind| kind.template.matches(&start));
        let Some(template) = is_new.then(|| HeaderTemplate::new(head, encap, roce)).flatten()
        else {
            return;
        };
        let kind = Kind { template, rewrite, needs_id };
        if self.kinds.len() < KINDS {
            self.kinds.push(kind);
        } else {
            self.kinds[self.oldest] = kind;
            self.oldest = (self.oldest + 1) % KINDS;
        }
    }
}

#[inline(never)]
fn pad(head: &[u8]) -> [u8; HeaderTemplate::LEN] {
    let mut padded = [0; HeaderTemplate::LEN];
    padded[..head.len()].copy_from_slice(head);
    padded
}
