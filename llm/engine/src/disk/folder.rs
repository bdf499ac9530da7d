//! The files of a disk cache, and the bound on their size.
//!
//! ```text
//! HASH       an entry: `MAGIC`, the bytes of each array, and a BLAKE3 hash of those that is keyed with HASH
//! usage      the bytes that entries take, in decimal. A writer holds a lock on it
//! incoming   the entry that is being written
//! ```
//!
//! An entry's time of modification is that of its last use. Nothing is synced, as a torn entry fails its checksum.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use blake3::{Hash, Hasher};
use kvern_base::log;

/// It ends with the version of the format.
pub(super) const MAGIC: &[u8; 16] = b"kvern prefixes 1";
/// What a file takes on a disk is a multiple of this.
const BLOCK: u64 = 4096;
/// How long to wait for another process, which may have been suspended in a write.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Folder {
    pub path: PathBuf,
    limit: u64,
}

impl Folder {
    /// Makes the folder, or takes it over. That fails if it is another user's, whose entries cannot be trusted.
    pub fn open(path: PathBuf, limit: u64) -> io::Result<Self> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&path)?;
        #[cfg(unix)]
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        Ok(Self { path, limit })
    }

    pub fn has(&self, name: &Hash) -> bool {
        self.file(name).is_file()
    }

    /// The `len` bytes of an entry's arrays. One that is damaged is removed, so that it can be written anew.
    pub fn read(&self, name: &Hash, len: usize) -> Option<Vec<u8>> {
        let path = self.file(name);
        let read = read_entry(File::open(&path).ok()?, name, len);
        if let Err(error) = &read {
            log::warn!("leaving out {}, which is damaged: {error}", path.display());
            _ = fs::remove_file(&path);
        }
        read.ok()
    }

    pub fn touch(&self, name: &Hash, used: SystemTime) {
        // Another process may have evicted it.
        _ = File::options().write(true).open(self.file(name)).and_then(|file| file.set_modified(used));
    }

    /// Adds an entry, after evicting what it needs the room of.
    pub fn write(&self, name: &Hash, used: SystemTime, arrays: &[&[u8]]) -> io::Result<()> {
        let len = MAGIC.len() + arrays.iter().map(|array| array.len()).sum::<usize>() + blake3::OUT_LEN;
        let bytes = (len as u64).next_multiple_of(BLOCK);
        if bytes > self.limit {
            return Ok(());
        }
        let mut usage = self.lock_usage()?;
        let counted = io::read_to_string((&usage).take(20)).ok().and_then(|text| text.parse::<u64>().ok());
        let held = match counted.filter(|&held| held <= self.limit - bytes) {
            Some(held) => held,
            // With a tenth to spare, the folder is not read for every entry.
            None => self.evict((self.limit - bytes).saturating_sub(self.limit / 10))?,
        };
        // It is counted first, so that a kill can only leave the count too high.
        write_usage(&mut usage, held + bytes)?;
        let incoming = self.path.join("incoming");
        let written =
            write_entry(&incoming, name, used, arrays).and_then(|()| fs::rename(&incoming, self.file(name)));
        written.inspect_err(|_| {
            _ = fs::remove_file(&incoming);
            _ = write_usage(&mut usage, held);
        })
    }

    /// Counts the entries anew, and holds them to the limit.
    pub fn recount(&self) -> io::Result<()> {
        let mut usage = self.lock_usage()?;
        _ = fs::remove_file(self.path.join("incoming"));
        write_usage(&mut usage, self.evict(self.limit)?)
    }

    /// Removes the least recently used entries until `most` bytes are left, and returns how many are.
    fn evict(&self, most: u64) -> io::Result<u64> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(&self.path)?.flatten() {
            if Hash::from_hex(entry.file_name().as_encoded_bytes()).is_ok()
                && let Ok(metadata) = entry.metadata()
            {
                entries.push((metadata.modified()?, metadata.len().next_multiple_of(BLOCK), entry.path()));
            }
        }
        entries.sort_unstable();
        let mut held = entries.iter().map(|&(_, bytes, _)| bytes).sum();
        for (_, bytes, path) in entries {
            if held > most && fs::remove_file(path).is_ok() {
                held -= bytes;
            }
        }
        Ok(held)
    }

    fn lock_usage(&self) -> io::Result<File> {
        let (file, started) = (private().read(true).open(self.path.join("usage"))?, Instant::now());
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) if started.elapsed() < PATIENCE => {
                    thread::sleep(Duration::from_millis(1));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn file(&self, name: &Hash) -> PathBuf {
        self.path.join(name.to_string())
    }
}

/// Opens a file for writing. If it is new, only its owner can read it.
fn private() -> OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true);
    options
}

fn write_usage(file: &mut File, bytes: u64) -> io::Result<()> {
    file.rewind()?;
    file.write_all(format!("{bytes:020}").as_bytes())
}

fn write_entry(path: &Path, name: &Hash, used: SystemTime, arrays: &[&[u8]]) -> io::Result<()> {
    let mut out = BufWriter::new(private().truncate(true).open(path)?);
    let mut checksum = Hasher::new_keyed(name.as_bytes());
    out.write_all(MAGIC)?;
    for array in arrays {
        checksum.update(array);
        out.write_all(array)?;
    }
    out.write_all(checksum.finalize().as_bytes())?;
    out.into_inner()?.set_modified(used)
}

fn read_entry(mut file: File, name: &Hash, len: usize) -> io::Result<Vec<u8>> {
    let (mut magic, mut arrays, mut checksum) = ([0; MAGIC.len()], vec![0; len], [0; blake3::OUT_LEN]);
    for part in [&mut magic[..], &mut arrays, &mut checksum] {
        file.read_exact(part)?;
    }
    if magic != *MAGIC || blake3::keyed_hash(name.as_bytes(), &arrays) != checksum {
        return Err(io::Error::other("its checksum is wrong"));
    }
    Ok(arrays)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(number: u64) -> Hash {
        blake3::hash(&number.to_le_bytes())
    }

    fn write(folder: &Folder, number: u64) {
        let used = SystemTime::UNIX_EPOCH + Duration::from_secs(1000 + 10 * number);
        folder.write(&name(number), used, &[&number.to_le_bytes()]).unwrap();
    }

    #[test]
    fn writers_share_one_limit_and_the_least_recently_used_entries_go() {
        let root = tempfile::tempdir().unwrap();
        let folders = [(); 2].map(|()| Folder::open(root.path().into(), 10 * BLOCK).unwrap());
        fs::write(root.path().join("notes"), "not an entry").unwrap();
        let held = || Vec::from_iter((0..30).filter(|&number| folders[0].has(&name(number))));
        for number in 0..30 {
            write(&folders[number as usize % 2], number);
            folders[0].touch(&name(0), SystemTime::now());
            assert!(held().len() <= 10);
            if number == 15 {
                fs::write(root.path().join("usage"), "damaged").unwrap();
            }
        }
        assert!(held().starts_with(&[0]) && held().ends_with(&[23, 24, 25, 26, 27, 28, 29]), "{:?}", held());
        Folder::open(root.path().into(), BLOCK).unwrap().recount().unwrap();
        assert!(held() == [0] && root.path().join("notes").exists());
    }

    #[test]
    fn an_entry_that_is_cut_altered_or_renamed_is_removed() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::open(root.path().into(), u64::MAX).unwrap();
        (1..3).for_each(|number| write(&folder, number));
        assert_eq!(folder.read(&name(1), 8).unwrap(), 1_u64.to_le_bytes());
        let [sound, other] = [1, 2].map(|number| fs::read(folder.file(&name(number))).unwrap());
        let cut = (0..sound.len()).map(|len| sound[..len].to_vec());
        let altered = (0..sound.len()).map(|at| [&sound[..at], &[!sound[at]], &sound[at + 1..]].concat());
        for damaged in cut.chain(altered).chain([other]) {
            fs::write(folder.file(&name(1)), damaged).unwrap();
            assert!(folder.read(&name(1), 8).is_none() && !folder.has(&name(1)));
        }
    }
}
