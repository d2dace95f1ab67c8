//! Kinds of several words. For most, one empty word is the empty list.

use super::scalars::bytes_with_unit;
use super::{Invalid, Keyword, Kind, WRONG_COUNT, number, spell};
use crate::types::{BindAddress, KeptSnapshots, OutputLimit, OutputLimits, Primary, SavePoint, ShutdownFlag};

const MAX_BIND_ADDRESSES: usize = 16;

fn unless_blank<'a, 'b>(words: &'a [&'b [u8]]) -> &'a [&'b [u8]] {
    if let [b""] = words { &[] } else { words }
}

fn one_line(words: impl Iterator<Item = Vec<u8>>) -> Vec<Vec<Vec<u8>>> {
    let words: Vec<_> = words.collect();
    vec![if words.is_empty() { vec![Vec::new()] } else { words }]
}

pub(crate) fn host(word: &[u8]) -> Result<String, Invalid> {
    match str::from_utf8(word) {
        Ok(host)
            if !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_graphic() && !b"#,\"'".contains(&byte)) =>
        {
            Ok(host.to_owned())
        }
        _ => Err("argument(s) must be addresses or host names, separated by spaces".into()),
    }
}

pub(crate) struct Addresses;

impl Kind<Vec<BindAddress>> for Addresses {
    const IS_LIST: bool = true;

    fn parse(&self, words: &[&[u8]], _: Option<&Vec<BindAddress>>) -> Result<Vec<BindAddress>, Invalid> {
        if words.len() > MAX_BIND_ADDRESSES {
            return Err("Too many bind addresses specified.".into());
        }
        let address = |word: &&[u8]| {
            let optional = word.starts_with(b"-");
            Ok(BindAddress { host: host(&word[usize::from(optional)..])?, optional })
        };
        unless_blank(words).iter().map(address).collect()
    }

    fn lines(&self, value: &Vec<BindAddress>) -> Vec<Vec<Vec<u8>>> {
        one_line(value.iter().map(|to| spell(format_args!("{}{}", if to.optional { "-" } else { "" }, to.host))))
    }
}

pub(crate) struct SavePoints;

impl Kind<Vec<SavePoint>> for SavePoints {
    const IS_LIST: bool = true;

    fn parse(&self, words: &[&[u8]], _: Option<&Vec<SavePoint>>) -> Result<Vec<SavePoint>, Invalid> {
        let point = |pair: &[&[u8]]| {
            let [seconds, changes] = pair else { return None };
            Some(SavePoint { seconds: number(seconds).filter(|&seconds| seconds > 0)?, changes: number(changes)? })
        };
        unless_blank(words).chunks(2).map(point).collect::<Option<_>>().ok_or_else(|| "Invalid save parameters".into())
    }

    fn lines(&self, value: &Vec<SavePoint>) -> Vec<Vec<Vec<u8>>> {
        if value.is_empty() {
            return one_line(std::iter::empty());
        }
        value.iter().map(|point| vec![spell(point.seconds), spell(point.changes)]).collect()
    }
}

/// `hourly N` and `daily N`. One that is not named is zero.
pub(crate) struct KeptCounts;

impl Kind<KeptSnapshots> for KeptCounts {
    const IS_LIST: bool = true;

    fn parse(&self, words: &[&[u8]], _: Option<&KeptSnapshots>) -> Result<KeptSnapshots, Invalid> {
        let mut kept = KeptSnapshots::default();
        let valid = unless_blank(words).chunks(2).try_for_each(|pair| {
            let [period, count] = pair else { return None };
            match &period.to_ascii_lowercase()[..] {
                b"hourly" => kept.hourly = number(count)?,
                b"daily" => kept.daily = number(count)?,
                _ => return None,
            }
            Some(())
        });
        valid.map(|()| kept).ok_or_else(|| "expected 'hourly COUNT', 'daily COUNT' or both, up to 65535".into())
    }

    fn lines(&self, value: &KeptSnapshots) -> Vec<Vec<Vec<u8>>> {
        let named = [("hourly", value.hourly), ("daily", value.daily)].into_iter().filter(|&(_, count)| count > 0);
        one_line(named.flat_map(|(period, count)| [spell(period), spell(count)]))
    }
}

/// Classes that are not named keep their limits.
pub(crate) struct LimitsByClass;

impl Kind<OutputLimits> for LimitsByClass {
    const IS_LIST: bool = true;

    fn parse(&self, words: &[&[u8]], current: Option<&OutputLimits>) -> Result<OutputLimits, Invalid> {
        let (groups, []) = unless_blank(words).as_chunks() else {
            return Err("Wrong number of arguments in buffer limit configuration.".into());
        };
        let mut limits = current.copied().unwrap_or_default();
        for [class, hard, soft, seconds] in groups {
            let limit = match &class.to_ascii_lowercase()[..] {
                b"normal" => &mut limits.normal,
                b"replica" | b"slave" => &mut limits.replica,
                b"pubsub" => &mut limits.pubsub,
                _ => return Err("Invalid client class specified in buffer limit configuration.".into()),
            };
            let (Some(hard_bytes), Some(soft_bytes), Some(soft_seconds)) =
                (bytes_with_unit(hard), bytes_with_unit(soft), number(seconds))
            else {
                return Err("Error in hard, soft or soft_seconds setting in buffer limit configuration.".into());
            };
            *limit = OutputLimit { hard_bytes, soft_bytes, soft_seconds };
        }
        Ok(limits)
    }

    fn lines(&self, value: &OutputLimits) -> Vec<Vec<Vec<u8>>> {
        [("normal", value.normal), ("slave", value.replica), ("pubsub", value.pubsub)]
            .map(|(class, is)| vec![spell(class), spell(is.hard_bytes), spell(is.soft_bytes), spell(is.soft_seconds)])
            .into()
    }
}

pub(crate) struct PrimaryAddress;

impl Kind<Option<Primary>> for PrimaryAddress {
    const IS_LIST: bool = true;

    fn parse(&self, words: &[&[u8]], _: Option<&Option<Primary>>) -> Result<Option<Primary>, Invalid> {
        match unless_blank(words) {
            [] => Ok(None),
            [no, one] if no.eq_ignore_ascii_case(b"no") && one.eq_ignore_ascii_case(b"one") => Ok(None),
            [name, port] => Ok(Some(Primary { host: host(name)?, port: number(port).ok_or("Invalid master port")? })),
            _ => Err(WRONG_COUNT.into()),
        }
    }

    fn lines(&self, value: &Option<Primary>) -> Vec<Vec<Vec<u8>>> {
        one_line(value.iter().flat_map(|primary| [spell(&primary.host), spell(primary.port)]))
    }
}

/// `HOST:PORT`, separated by commas or spaces.
pub(crate) struct Peers;

impl Kind<Vec<Primary>> for Peers {
    const IS_LIST: bool = true;

    fn parse(&self, words: &[&[u8]], _: Option<&Vec<Primary>>) -> Result<Vec<Primary>, Invalid> {
        let addresses = words.iter().flat_map(|word| word.split(|&byte| byte == b',')).filter(|it| !it.is_empty());
        addresses.map(|address| String::from_utf8_lossy(address).parse().map_err(Invalid::from)).collect()
    }

    fn lines(&self, value: &Vec<Primary>) -> Vec<Vec<Vec<u8>>> {
        vec![vec![Vec::from_iter(value.iter().map(Primary::address)).join(",").into()]]
    }
}

/// A set of keywords that passes a check. The type's first keyword stands for the empty set.
pub(crate) struct Flags<T>(pub(crate) fn(&[T]) -> Result<(), Invalid>);

impl<T: Keyword> Kind<Vec<T>> for Flags<T> {
    const IS_LIST: bool = true;

    fn parse(&self, words: &[&[u8]], _: Option<&Vec<T>>) -> Result<Vec<T>, Invalid> {
        let mut flags = words.iter().map(|word| T::from_word(word)).collect::<Result<Vec<_>, _>>()?;
        flags.retain(|&flag| flag != T::WORDS[0].1);
        flags.sort();
        flags.dedup();
        self.0(&flags).map(|()| flags)
    }

    fn lines(&self, value: &Vec<T>) -> Vec<Vec<Vec<u8>>> {
        vec![if value.is_empty() { vec![spell(T::WORDS[0].0)] } else { value.iter().map(spell).collect() }]
    }
}

pub(crate) const SHUTDOWN_FLAGS: Flags<ShutdownFlag> = Flags(|flags| {
    if flags.contains(&ShutdownFlag::Save) && flags.contains(&ShutdownFlag::NoSave) {
        return Err("shutdown options SAVE and NOSAVE can't be used simultaneously".into());
    }
    Ok(())
});

pub(crate) struct OomScores;

impl Kind<[i16; 3]> for OomScores {
    const IS_LIST: bool = true;

    fn parse(&self, words: &[&[u8]], _: Option<&[i16; 3]>) -> Result<[i16; 3], Invalid> {
        let words: [&[u8]; 3] = words.try_into().map_err(|_| WRONG_COUNT)?;
        match words.map(|word| number(word).filter(|score| (-2000..=2000).contains(score))) {
            [Some(primary), Some(replica), Some(child)] => Ok([primary, replica, child]),
            _ => Err("Invalid oom-score-adj-values, elements must be between -2000 and 2000.".into()),
        }
    }

    fn lines(&self, value: &[i16; 3]) -> Vec<Vec<Vec<u8>>> {
        one_line(value.iter().map(spell))
    }
}

pub(crate) struct Percentiles;

impl Kind<Vec<f64>> for Percentiles {
    const IS_LIST: bool = true;

    fn parse(&self, words: &[&[u8]], _: Option<&Vec<f64>>) -> Result<Vec<f64>, Invalid> {
        let percentile = |word: &&[u8]| match number::<f64>(word).filter(|value| !value.is_nan()) {
            // Six decimals are all that Redis shows.
            Some(value @ 0.0..=100.0) => Ok((value * 1e6).round() / 1e6),
            Some(_) => Err("latency-tracking-info-percentiles parameters should sit between [0.0,100.0]".into()),
            None => Err("Invalid latency-tracking-info-percentiles parameters".into()),
        };
        unless_blank(words).iter().map(percentile).collect()
    }

    fn lines(&self, value: &Vec<f64>) -> Vec<Vec<Vec<u8>>> {
        one_line(value.iter().map(spell))
    }
}
