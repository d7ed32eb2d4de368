//! Remembers the kinds of data frame that have lately arrived, so that the next frame of each kind
//! need not be parsed or classified.

use super::rewrite::Rewrite;
use crate::Egress;
use spillway::wire::{Encapsulation, HeaderTemplate, Roce};

/// How many kinds are remembered. A frame of none of them is compared with all.
const KINDS: usize = 16;

type Headers = [u8; HeaderTemplate::LEN];

/// The engine clears this whenever a setting changes that a [`Kind`] depends on.
#[derive(Default)]
pub(super) struct Templates {
    /// The kind that was learnt last is first.
    kinds: Vec<Kind>,
    /// Whether a kind may still be added in this batch. Traffic of very many kinds thus spends
    /// little time on templates that are never used.
    pub may_learn: bool,
}

pub(super) struct Kind {
    pub template: HeaderTemplate,
    pub rewrite: Rewrite,
    /// Whether the tunnel's id matters, because it names a queue or may be `mark_tunnel`.
    needs_id: bool,
    mark_tunnel: Option<u32>,
}

/// The start of a frame, at the length that templates compare.
#[derive(Clone, Copy)]
pub(super) struct HeaderBytes<'a> {
    pub bytes: &'a Headers,
    /// How many bytes of the frame were at hand. If they are too few, zeros follow them.
    present: usize,
}

impl<'a> HeaderBytes<'a> {
    /// Returns `None` if `head` is too short.
    #[inline(always)]
    pub fn whole(head: &'a [u8]) -> Option<Self> {
        Some(Self { bytes: head.first_chunk()?, present: head.len() })
    }

    /// If `head` is too short, it is copied to `spare`.
    #[inline(always)]
    pub fn of(head: &'a [u8], spare: &'a mut Option<Headers>) -> Self {
        let bytes = head.first_chunk().unwrap_or_else(|| {
            let padded = spare.insert([0; _]);
            padded[..head.len()].copy_from_slice(head);
            padded
        });
        Self { bytes, present: head.len() }
    }
}

impl Kind {
    /// Reads a frame of `len` bytes that matches the template, unless it is a copy of a marked
    /// packet. In credit mode, it also returns the queue that the frame's tunnel names.
    #[inline(always)]
    pub fn read<const IS_IPV4: bool>(
        &self,
        headers: HeaderBytes<'_>,
        len: u16,
    ) -> Option<(Roce, Option<Egress>)> {
        let roce = self.template.read::<IS_IPV4>(headers.bytes, headers.present, len)?;
        if !self.needs_id {
            return Some((roce, None));
        }
        let id = Some(self.template.tunnel_id(headers.bytes))
            .filter(|id| Some(*id) != self.mark_tunnel)?;
        Some((roce, self.rewrite.switch.map(|switch| Egress { switch, queue: id })))
    }
}

impl Templates {
    pub fn new() -> Self {
        Self { kinds: Vec::with_capacity(KINDS), may_learn: false }
    }

    pub fn clear(&mut self) {
        self.kinds.clear();
    }

    #[inline(always)]
    pub fn first(&self) -> Option<&Kind> {
        self.kinds.first()
    }

    #[inline(always)]
    #[expect(
        clippy::manual_find,
        reason = "`find` is not inlined, and would lose the wide vectors"
    )]
    pub fn find(&self, headers: &Headers) -> Option<&Kind> {
        for kind in &self.kinds {
            if kind.template.matches(headers) {
                return Some(kind);
            }
        }
        None
    }

    /// Remembers the kind of a data frame that was parsed in full, unless it is known already.
    pub fn learn(
        &mut self,
        head: &[u8],
        (encap, roce): (&Encapsulation, &Roce),
        rewrite: Rewrite,
        mark_tunnel: Option<u32>,
    ) {
        if !self.may_learn || self.find(HeaderBytes::of(head, &mut None).bytes).is_some() {
            return;
        }
        let Some(mut template) = HeaderTemplate::new(head, encap, roce) else { return };
        if rewrite.tenant.vni().is_some() {
            template.compare_tunnel_id(head);
        }
        let mark_tunnel = encap.tunnel.and(mark_tunnel);
        let needs_id = rewrite.switch.is_some() || mark_tunnel.is_some();
        self.kinds.truncate(KINDS - 1);
        self.kinds.insert(0, Kind { template, rewrite, needs_id, mark_tunnel });
        self.may_learn = false;
    }
}
