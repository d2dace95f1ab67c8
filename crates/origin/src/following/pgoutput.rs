//! The messages of PostgreSQL's `pgoutput`, in version 1, as far as they name rows.

use std::collections::HashMap;

use bytes::Buf;
use ochre_engine::RowId;

use super::{News, Tables};

/// For each table's number, the names of the columns that its messages have.
#[derive(Default)]
pub(super) struct Decoder(HashMap<u32, Vec<Vec<u8>>>);

impl Decoder {
    /// Gives nothing for a message that is cut short.
    pub(super) fn decode(&mut self, mut input: &[u8], tables: &Tables) -> Option<Vec<News>> {
        let (input, mut news) = (&mut input, Vec::new());
        let mapped = |relation: u32| tables.iter().filter(move |(_, table)| table.identity.parse() == Ok(relation));
        match input.try_get_u8().ok()? {
            b'R' => {
                let relation = input.try_get_u32().ok()?;
                // The schema, the name and the kind of replica identity.
                name(input).and_then(|_| name(input)).and_then(|_| input.split_off(..1))?;
                // Each has a flag before its name, and its type after it.
                let columns = (0..input.try_get_u16().ok()?).map(|_| {
                    let name = input.split_off(..1).and_then(|_| name(input))?;
                    input.split_off(..8).map(|_| name.to_vec())
                });
                self.0.insert(relation, columns.collect::<Option<_>>()?);
            }
            b'I' | b'U' | b'D' => {
                let relation = input.try_get_u32().ok()?;
                // An update has the old key too, if that has changed or is stored out of line.
                while input.try_get_u8().is_ok() {
                    let cells = (0..input.try_get_u16().ok()?).map(|_| cell(input)).collect::<Option<Vec<_>>>()?;
                    for (map, table) in mapped(relation) {
                        match self.0.get(&relation)?.iter().position(|name| name == table.key_column().as_bytes()) {
                            Some(index) => {
                                news.extend(cells.get(index)?.map(|id| News::Row(RowId { map: *map, id: id.into() })))
                            }
                            None => news.push(News::Table(*map)),
                        }
                    }
                }
            }
            b'T' => {
                let (count, _options) = (input.try_get_u32().ok()?, input.try_get_u8().ok()?);
                for _ in 0..count {
                    news.extend(mapped(input.try_get_u32().ok()?).map(|(map, _)| News::Table(*map)));
                }
            }
            _ => {}
        }
        Some(news)
    }
}

fn name<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    input.split_off(..input.iter().position(|&byte| byte == 0)? + 1)?.split_last().map(|(_, name)| name)
}

/// A value that is NULL or unchanged has no text.
fn cell<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match input.try_get_u8().ok()? {
        b'n' | b'u' => Some(None),
        _ => input.try_get_u32().ok().and_then(|len| input.split_off(..len as usize)).map(Some),
    }
}
