//! The simulated file system: names, and which of them are durable.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;

use super::inode::Inode;

pub(super) type InodeId = u64;
type Names = BTreeMap<Arc<Path>, InodeId>;

#[derive(Clone, Default)]
pub(super) struct Disk {
    /// Durable from the moment they are made.
    dirs: BTreeSet<PathBuf>,
    names: Names,
    durable_names: Names,
    unsynced: Vec<NameChange>,
    inodes: BTreeMap<InodeId, Inode>,
    next_inode: InodeId,
}

/// A creation has no `from`, and a removal has no `to`.
#[derive(Clone)]
struct NameChange {
    inode: InodeId,
    from: Option<Arc<Path>>,
    to: Option<Arc<Path>>,
}

impl NameChange {
    fn apply(&self, names: &mut Names) {
        names.retain(|_, inode| *inode != self.inode);
        names.extend(self.to.clone().map(|to| (to, self.inode)));
    }

    fn touches(&self, dir: &Path) -> bool {
        self.from.iter().chain(&self.to).any(|path| path.parent() == Some(dir))
    }
}

impl Disk {
    pub fn create_dir(&mut self, dir: &Path) -> io::Result<()> {
        if dir.ancestors().any(|ancestor| self.names.contains_key(ancestor)) {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        self.dirs.extend(dir.ancestors().map(PathBuf::from));
        Ok(())
    }

    pub fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.require_dir(Some(dir))?;
        let paths = self.paths().chain(self.dirs.iter().map(PathBuf::as_path));
        let names = paths.filter(|path| path.parent() == Some(dir)).filter_map(Path::file_name);
        let mut names: Vec<_> = names.map(|name| name.to_string_lossy().into_owned()).collect();
        names.sort_unstable();
        Ok(names)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.names.keys().map(|path| &**path)
    }

    pub fn find(&self, path: &Path) -> io::Result<InodeId> {
        self.names.get(path).copied().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    pub fn inode(&mut self, id: InodeId) -> &mut Inode {
        self.inodes.entry(id).or_default()
    }

    pub fn create(&mut self, path: &Path) -> io::Result<InodeId> {
        self.require_dir(path.parent())?;
        self.next_inode += 1;
        self.record(NameChange { inode: self.next_inode, from: None, to: Some(path.into()) });
        Ok(self.next_inode)
    }

    /// Copies the inode. Only finished files are linked, so that serves as well as a second name.
    pub fn link(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let original = self.find(from)?;
        if self.names.contains_key(to) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let (copy, id) = (self.inode(original).clone(), self.create(to)?);
        self.inodes.insert(id, copy);
        Ok(())
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        self.require_dir(to.parent())?;
        let inode = self.find(from)?;
        self.record(NameChange { inode, from: Some(from.into()), to: Some(to.into()) });
        Ok(())
    }

    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.record(NameChange { inode: self.find(path)?, from: Some(path.into()), to: None });
        Ok(())
    }

    pub fn sync_dir(&mut self, dir: &Path) -> io::Result<()> {
        self.require_dir(Some(dir))?;
        let changes = self.unsynced.iter().filter(|change| change.touches(dir));
        let inodes: Vec<_> = changes.map(|change| change.inode).collect();
        for change in self.unsynced.extract_if(.., |change| inodes.contains(&change.inode)) {
            change.apply(&mut self.durable_names);
        }
        Ok(())
    }

    /// Durably replaces or removes a file, as another program might.
    pub fn overwrite(&mut self, path: &Path, contents: Option<Vec<u8>>) {
        self.unsynced.retain(|change| change.to.as_deref() != Some(path));
        let old = self.names.remove(path);
        self.durable_names.retain(|name, inode| **name != *path && Some(*inode) != old);
        let Some(contents) = contents else { return };
        self.next_inode += 1;
        let id = old.unwrap_or(self.next_inode);
        self.unsynced.retain(|change| change.inode != id);
        self.inodes.insert(id, Inode::durable(Arc::new(contents)));
        self.names.insert(path.into(), id);
        self.durable_names.insert(path.into(), id);
    }

    /// The size of every file that has a name or is `open`.
    pub fn bytes_stored(&self, open: &[InodeId]) -> u64 {
        let live: BTreeSet<_> = self.names.values().chain(open).collect();
        live.iter().filter_map(|id| self.inodes.get(id)).map(|inode| inode.size() as u64).sum()
    }

    /// Frees the files that are not `open` and that no power cut could bring back.
    pub fn collect_garbage(&mut self, open: &[InodeId]) {
        let named = self.names.values().chain(self.durable_names.values());
        let changed = self.unsynced.iter().map(|change| &change.inode);
        let live: BTreeSet<_> = named.chain(changed).chain(open).collect();
        self.inodes.retain(|id, _| live.contains(id));
    }

    /// One of the disks that a power cut could leave.
    pub fn after_power_cut(&self, rng: &mut Rng) -> Self {
        let mut names = self.durable_names.clone();
        let kept_in_four = rng.u8(..=4);
        for change in self.unsynced.iter().filter(|_| rng.u8(..4) < kept_in_four) {
            change.apply(&mut names);
        }
        let survivors = names.values().filter_map(|id| self.inodes.get_key_value(id));
        let inodes = survivors.map(|(id, inode)| (*id, Inode::durable(inode.after_power_cut(rng))));
        Self {
            inodes: inodes.collect(),
            dirs: self.dirs.clone(),
            durable_names: names.clone(),
            names,
            unsynced: Vec::new(),
            next_inode: self.next_inode,
        }
    }

    fn record(&mut self, change: NameChange) {
        change.apply(&mut self.names);
        self.unsynced.push(change);
    }

    fn require_dir(&self, dir: Option<&Path>) -> io::Result<()> {
        match dir {
            Some(dir) if dir.parent().is_none() || self.dirs.contains(dir) => Ok(()),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }
}
