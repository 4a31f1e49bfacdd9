//! What a power cut can leave of a folder, by no more than POSIX promises: a file's sync covers its bytes and length, a
//! directory's sync covers its names, a rename is atomic, and so is a sector.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use fastrand::Rng;

const SECTOR: usize = 512;

/// The place in the history of the step that made it, plus 1.
pub type Inode = usize;
pub const ROOT: Inode = 0;

#[derive(Clone)]
pub enum Action {
    Make {
        is_directory: bool,
    },
    /// Sets or removes these names of a directory, all or none.
    Name(Inode, Vec<(String, Option<Inode>)>),
    Write(Inode, usize, Bytes),
    Resize(Inode, usize),
    /// Covers the steps before the one given, which is where the call began.
    Sync(Inode, usize),
    /// The hub has sent something, such as an answer.
    Send,
}

#[derive(Clone)]
pub struct Step {
    pub action: Action,
    /// The call and its file, without digits.
    pub kind: String,
}

/// What becomes of all that is not synced.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Loss {
    /// As after `kill -9`.
    Nothing,
    Everything,
    Names,
    Contents,
    /// Each file has its writes up to some sector.
    Torn,
    /// Each name, sector and length has reached the disk or not, by itself.
    Reordered,
    /// The same, but most have.
    Holes,
}

impl Loss {
    pub const ALL: [Self; 7] =
        [Self::Everything, Self::Contents, Self::Reordered, Self::Names, Self::Holes, Self::Torn, Self::Nothing];

    fn keeps(self, is_name: bool, random: &mut Rng) -> bool {
        match self {
            Self::Nothing | Self::Torn => true,
            Self::Everything => false,
            Self::Names => !is_name,
            Self::Contents => is_name,
            Self::Reordered => random.bool(),
            Self::Holes => random.u8(..8) > 0,
        }
    }
}

/// Files with their bytes, and directories with none.
#[derive(PartialEq, Eq, Hash, Default)]
pub struct Image(BTreeMap<PathBuf, Option<Vec<u8>>>);

impl Image {
    /// The folder after `history`, had the syncs of the kinds `without` not been made.
    pub fn after(history: &[Step], without: &[&str], loss: Loss, random: &mut Rng) -> Self {
        let mut synced = vec![0; history.len() + 1];
        let mut changes = vec![Vec::new(); history.len() + 1];
        for (at, step) in history.iter().enumerate() {
            match step.action {
                Action::Sync(inode, covers) if !without.contains(&step.kind.as_str()) => {
                    synced[inode] = covers.max(synced[inode])
                }
                Action::Name(inode, _) | Action::Write(inode, ..) | Action::Resize(inode, _) => {
                    changes[inode].push((at, &step.action));
                }
                _ => {}
            }
        }
        let (mut image, mut unvisited) = (Self::default(), vec![(PathBuf::new(), ROOT)]);
        while let Some((path, inode)) = unvisited.pop() {
            let durable = changes[inode].partition_point(|(at, _)| *at < synced[inode]);
            let actions: Vec<_> = changes[inode].iter().map(|(_, action)| *action).collect();
            if inode != ROOT && matches!(history[inode - 1].action, Action::Make { is_directory: false }) {
                image.0.insert(path, Some(contents(&actions, durable, loss, random)));
                continue;
            }
            let mut names = BTreeMap::new();
            for (index, action) in actions.into_iter().enumerate() {
                if let Action::Name(_, set) = action
                    && (index < durable || loss.keeps(true, random))
                {
                    names.extend(set.iter().cloned());
                }
            }
            unvisited.extend(names.into_iter().filter_map(|(name, inode)| Some((path.join(name), inode?))));
            image.0.insert(path, None);
        }
        image
    }

    pub fn read(root: &Path) -> Self {
        let (mut image, mut unvisited) = (Self::default(), vec![root.to_owned()]);
        while let Some(path) = unvisited.pop() {
            image.0.insert(path.strip_prefix(root).unwrap().into(), fs::read(&path).ok());
            unvisited.extend(fs::read_dir(&path).into_iter().flatten().map(|entry| entry.unwrap().path()));
        }
        image
    }

    pub fn write(&self, root: &Path) {
        for (path, bytes) in &self.0 {
            match bytes {
                Some(bytes) => fs::write(root.join(path), bytes).unwrap(),
                None => fs::create_dir_all(root.join(path)).unwrap(),
            }
        }
    }

    /// A history after which this is all on the disk.
    pub fn history(&self) -> Vec<Step> {
        let (mut actions, mut inodes) = (Vec::new(), HashMap::from([(Path::new(""), ROOT)]));
        for (path, bytes) in self.0.iter().skip(1) {
            actions.push(Action::Make { is_directory: bytes.is_none() });
            let (inode, name) = (actions.len(), path.file_name().unwrap().to_string_lossy().into());
            inodes.insert(path, inode);
            actions.push(Action::Name(inodes[path.parent().unwrap()], vec![(name, Some(inode))]));
            actions.extend(bytes.clone().map(|bytes| Action::Write(inode, 0, bytes.into())));
        }
        let covers = actions.len();
        actions.extend(inodes.into_values().map(|inode| Action::Sync(inode, covers)));
        actions.into_iter().map(|action| Step { action, kind: "before".into() }).collect()
    }

    pub fn listing(&self) -> Vec<String> {
        let files = self.0.iter().filter_map(|(path, bytes)| Some((path.display(), bytes.as_ref()?.len())));
        files.map(|(path, length)| format!("{path} {length}")).collect()
    }
}

/// A file of whose `actions` the first `durable` are synced.
fn contents(actions: &[&Action], durable: usize, loss: Loss, random: &mut Rng) -> Vec<u8> {
    let tear = (loss == Loss::Torn && durable < actions.len()).then(|| random.usize(durable..actions.len()));
    let torn_share = random.f64();
    // How many of the actions a sector, or the length, has seen.
    let mut seen = || match tear {
        Some(tear) => tear + 1,
        None if durable == actions.len() || loss.keeps(false, random) => actions.len(),
        None if matches!(loss, Loss::Reordered | Loss::Holes) => random.usize(durable..actions.len()),
        None => durable,
    };
    let (length_has_seen, mut sectors) = (seen(), HashMap::new());
    let (mut file, mut length) = (Vec::new(), 0);
    for (index, action) in actions.iter().enumerate() {
        match action {
            Action::Resize(_, new) if index < length_has_seen => {
                file.truncate(*new);
                length = *new;
            }
            Action::Write(_, start, bytes) => {
                let mut end = start + bytes.len();
                if tear == Some(index) {
                    end = ((start + (bytes.len() as f64 * torn_share) as usize) / SECTOR * SECTOR).max(*start);
                }
                if file.len() < end {
                    file.extend_from_slice(&vec![0; end - file.len()]);
                }
                for sector in start / SECTOR..end.div_ceil(SECTOR) {
                    if index < durable || index < *sectors.entry(sector).or_insert_with(&mut seen) {
                        let (from, to) = ((sector * SECTOR).max(*start), end.min((sector + 1) * SECTOR));
                        file[from..to].copy_from_slice(&bytes[from - start..to - start]);
                    }
                }
                length = if index < length_has_seen { length.max(end) } else { length };
            }
            _ => {}
        }
    }
    file.resize(length, 0);
    file
}
