//! Keeps compiled kernels, and verdicts on devices, on disk. A file that cannot be read or written only costs time.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use kvern_base::log;
use kvern_files::replace_file;

fn root() -> Option<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("kvern"))
}

/// What was kept in a folder of the user's cache under `key`, or else what `make` gives.
pub fn kept<E>(
    folder: &str,
    key: impl Hash,
    make: impl FnOnce() -> Result<Vec<u8>, E>,
) -> Result<Vec<u8>, E> {
    match root() {
        Some(root) => kept_in(&root.join(folder), key, make),
        None => make(),
    }
}

/// The objection that `find` had under `key` before, or else has now. A failure to find out is not kept.
pub fn verdict<E>(
    folder: &str,
    key: impl Hash,
    find: impl FnOnce() -> Result<Option<String>, E>,
) -> Result<Option<String>, E> {
    let text = kept(folder, key, || Ok(find()?.unwrap_or_default().into_bytes()))?;
    Ok((!text.is_empty()).then(|| String::from_utf8_lossy(&text).into_owned()))
}

fn kept_in<E>(
    folder: &Path,
    key: impl Hash,
    make: impl FnOnce() -> Result<Vec<u8>, E>,
) -> Result<Vec<u8>, E> {
    let path = folder.join(format!("{:016x}.bin", digest(key)));
    // The driver trusts what it is given, so a file ends with a checksum.
    let file = fs::read(&path).unwrap_or_default();
    if let Some((bytes, _)) =
        file.split_last_chunk().filter(|(bytes, sum)| digest(bytes).to_le_bytes() == **sum)
    {
        return Ok(bytes.into());
    }
    let bytes = make()?;
    let save = || -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let summed = [&bytes[..], &digest(&bytes[..]).to_le_bytes()].concat();
        replace_file(&path, |out| out.write_all(&summed)).map_err(io::Error::other)
    };
    if let Err(cause) = save() {
        log::warn!("cannot write to the cache in {}: {cause}", folder.display());
    }
    Ok(bytes)
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_serves_its_own_key_until_it_is_damaged() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("new");
        let get = |key: &str, made: &str| kept_in(&folder, key, || Ok::<_, ()>(made.into())).unwrap();
        assert_eq!([get("a", "first"), get("a", "later")], [b"first"; 2]);
        let file = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
        assert_eq!(get("b", "other"), b"other");
        fs::write(&file, &fs::read(&file).unwrap()[1..]).unwrap();
        assert_eq!([get("a", "again"), get("a", "later")], [b"again"; 2]);
    }
}
