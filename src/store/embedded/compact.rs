//! Giving a sealed segment's disk space back.

use std::{fs, io, os::unix::fs::MetadataExt};

use anyhow::{Context, Result, ensure};

use super::{
    Store, inventory,
    segment::{self, Active, COMPACTED},
};
use crate::{fatal::Locking, store::Timing};

const MOST_SPARES: usize = 4;
/// A segment is rewritten if that leaves no more than this share of it.
const WORTH_COMPACTING: f64 = 0.75;

impl Store {
    /// Removes a segment that nothing durable needs. With `reuse`, its file may serve as a later segment. Returns false if
    /// a backup holds it. Blocks.
    pub fn remove(&self, number: u64, reuse: bool) -> Result<bool> {
        let (log, path) = (&self.log, self.log.folder.segment(number));
        let index = {
            let _files = self.files.write();
            if self.is_pinned(number) {
                return Ok(false);
            }
            log.indexes.locked().remove(&number)
        };
        let remove = || -> io::Result<()> {
            let file = fs::metadata(&path)?;
            // One that has another name, as in `damaged/`, must not be written over.
            let fits = file.len() >= log.segment_bytes / 2 && file.nlink() == 1;
            if !(reuse && fits && log.spares.locked().len() < MOST_SPARES) {
                fs::remove_file(&path)?;
                return log.folder.sync_log();
            }
            let spare = log.folder.scratch("spare", number);
            fs::rename(&path, &spare)?;
            // Its old name must be gone for good before it is overwritten.
            log.folder.sync_log()?;
            log.spares.locked().push(spare);
            Ok(())
        };
        // A file that is still there is tried again later.
        let keep_index =
            |_: &io::Error| log.indexes.locked().extend(index.filter(|_| path.exists()).map(|index| (number, index)));
        remove().inspect_err(keep_index).with_context(|| format!("cannot remove {}", path.display()))?;
        self.table.put(inventory::key(number), None);
        // The ballast takes what it lacks before anything else does.
        let _ = log.folder.space.watch();
        Ok(true)
    }

    pub fn has_spares(&self) -> bool {
        !self.log.spares.locked().is_empty()
    }

    /// Blocks.
    pub fn drop_spares(&self) -> Result<()> {
        let spares = std::mem::take(&mut *self.log.spares.locked());
        spares
            .iter()
            .try_for_each(|spare| fs::remove_file(spare).with_context(|| format!("cannot remove {}", spare.display())))
    }

    /// Rewrites a segment with only the events that are `needed`, if that is worth it. Returns false if a backup holds it.
    /// Blocks.
    pub fn compact(&self, number: u64, needed: impl Fn(u64) -> bool) -> Result<bool> {
        let folder = &self.log.folder;
        let (path, scratch) = (folder.segment(number), folder.scratch("compact", number));
        let Some(index) = self.log.indexes.locked().get(&number).cloned() else { return Ok(true) };
        let spans = || {
            let spans = |timing| index.spans(timing).iter().map(move |&span| (timing, span));
            let spans = spans(Timing::OnAcceptance).chain(spans(Timing::Behind));
            spans.map(|(timing, span)| anyhow::Ok((timing, segment::read_span(folder, index.id(), timing, span)?)))
        };

        let (mut all, mut left) = (0, 0);
        for span in spans() {
            for block in span?.1 {
                for item in block.items() {
                    all += u64::from(item.size);
                    left += if needed(block.sequence_of(item)) { u64::from(item.size) } else { 0 };
                }
            }
        }
        if left == 0 {
            return self.remove(number, false);
        }
        if left as f64 > all as f64 * WORTH_COMPACTING {
            return Ok(true);
        }
        ensure!(folder.space.has_spare(left), "the disk has no room to compact {}", path.display());

        let rewrite = || -> Result<bool> {
            let mut compacted = Active::begin(&scratch, number, COMPACTED)?;
            for span in spans() {
                let (timing, blocks) = span?;
                blocks
                    .iter()
                    .filter_map(|block| block.only(&needed))
                    .for_each(|block| compacted.stage_block(timing, &block));
                compacted.write()?;
            }
            let index = compacted.seal()?;
            let _files = self.files.write();
            if self.is_pinned(number) {
                return Ok(fs::remove_file(&scratch).map(|()| false)?);
            }
            fs::rename(&scratch, &path)?;
            self.log.indexes.locked().insert(number, index);
            folder.sync_log()?;
            Ok(true)
        };
        rewrite()
            .inspect_err(|_| drop(fs::remove_file(&scratch)))
            .with_context(|| format!("cannot compact {}", path.display()))
    }
}
