//! What DUMP and FUNCTION DUMP give: a part of a snapshot, then its version as a `u16` and a checksum of both.

use crc_fast::{CrcAlgorithm, checksum};
use ochre_values::Entry;

use crate::fault::{Fault, ensure, ensure_room};
use crate::lzf::MAX_RATIO;
use crate::record::FUNCTION;
use crate::value::{Form, Limits, Need, Style};
use crate::version::{Dialect, Version};
use crate::wire::{Compression, Reader, write_whole};

/// A shorter value is not worth a compressor.
const MIN_COMPRESSED_BYTES: usize = 1024;

pub fn dump(entry: &Entry, style: Style) -> Vec<u8> {
    let form = Form::choose(entry, style);
    let mut compression = (style.compresses && entry.memory_bytes() >= MIN_COMPRESSED_BYTES).then(Compression::new);
    let mut out = vec![form.number()];
    write_whole(&mut out, compression.as_mut(), |writer| form.write(entry, writer));
    seal(out, form.version())
}

/// [`Fault::Checksum`] also stands for an unknown version.
pub fn restore(payload: &[u8], key: &[u8], deadline_ms: Option<i64>, limits: &Limits) -> Result<Entry, Fault> {
    let (mut reader, version) = unseal(payload)?;
    let form = Form::of(reader.byte()?, version)?;
    if payload.len() > limits.max_bytes / MAX_RATIO {
        let mut scout = reader.clone();
        form.skip(&mut scout)?;
        ensure_room(scout.expanded_bytes, limits.max_bytes)?;
    }
    let entry = form.read(&mut reader, key, deadline_ms, limits)?;
    ensure(!entry.is_empty_collection(), "the collection is empty")?;
    Ok(entry)
}

/// What a server must know to restore a payload, and whose version that has, unless it is one that all read.
pub fn needs(payload: &[u8]) -> (Option<Need>, Option<Dialect>) {
    let Some([form, .., low, high]) = payload.split_last_chunk::<8>().map(|(sealed, _)| sealed) else {
        return (None, None);
    };
    let Some(version) = Version::known(u16::from_le_bytes([*low, *high])) else { return (None, None) };
    let dialect = if version == Version::VALKEY { Dialect::Valkey } else { Dialect::Redis };
    (Form::of(*form, version).ok().and_then(Form::need), (version > Version::SHARED).then_some(dialect))
}

pub fn dump_functions<'a>(libraries: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    for library in libraries {
        out.push(FUNCTION);
        write_whole(&mut out, None, |writer| writer.string(library));
    }
    seal(out, Version::SHARED)
}

/// The source of each library. [`Fault::Checksum`] also stands for an unknown version.
pub fn restore_functions(payload: &[u8], max_bytes: usize) -> Result<Vec<Vec<u8>>, Fault> {
    let ((mut reader, _), mut libraries) = (unseal(payload)?, Vec::new());
    while !reader.rest.is_empty() {
        ensure(reader.byte()? == FUNCTION, "given type is not a function")?;
        let source = reader.stored()?;
        ensure_room(reader.expanded_bytes, max_bytes)?;
        libraries.push(source.word()?.to_vec());
    }
    Ok(libraries)
}

fn seal(mut body: Vec<u8>, version: Version) -> Vec<u8> {
    body.extend_from_slice(&version.number().to_le_bytes());
    body.extend_from_slice(&checksum(CrcAlgorithm::Crc64Redis, &body).to_le_bytes());
    body
}

fn unseal(payload: &[u8]) -> Result<(Reader<'_>, Version), Fault> {
    let unsealed = payload.split_last_chunk().and_then(|(sealed, sum)| {
        let (body, version) = sealed.split_last_chunk()?;
        let version = Version::known(u16::from_le_bytes(*version))?;
        // As in a file, zero stands for no checksum.
        let is_sound = *sum == [0; 8] || checksum(CrcAlgorithm::Crc64Redis, sealed).to_le_bytes() == *sum;
        is_sound.then_some((Reader::new(body), version))
    });
    unsealed.ok_or(Fault::Checksum)
}
