//! Versions: as they are stored, and as an operator reads and types them.

use std::fmt;

use super::time;

/// As many as the longest hex of a message has in decimal. In any base they fit the 127 bytes of one number.
const MOST_DIGITS: usize = 155;

/// Numbers of any size, most significant first, as bytes that sort as the numbers do, so that every
/// database can compare them. Empty for a message that has no version.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Version(pub(crate) Vec<u8>);

impl Version {
    pub(super) fn integer(negative: bool, magnitude: u128) -> Self {
        Self::number(negative, &magnitude.to_be_bytes())
    }

    pub(super) fn of_digits(negative: bool, text: &str, radix: u32) -> Option<Self> {
        let text = Some(text).filter(|text| (1..=MOST_DIGITS).contains(&text.len()))?;
        let digits: Option<Vec<_>> = text.chars().map(|digit| digit.to_digit(radix)).collect();
        Some(Self::number(negative, &rebase(digits?, radix, 256)))
    }

    fn number(negative: bool, magnitude: &[u8]) -> Self {
        let digits = magnitude.iter().copied().skip_while(|&digit| digit == 0);
        let length = digits.clone().fold(0x80, |length, _| length + 1);
        let flip = if negative && length > 0x80 { 0xff } else { 0 };
        let mut bytes = Vec::with_capacity(1 + magnitude.len());
        bytes.extend([length].into_iter().chain(digits).map(|byte| byte ^ flip));
        Self(bytes)
    }

    /// This version, with `less_significant` to break its ties.
    pub(super) fn then(mut self, mut less_significant: Self) -> Self {
        if self.0.is_empty() {
            return less_significant;
        }
        self.0.append(&mut less_significant.0);
        self
    }

    pub(super) fn after_0x(text: &str) -> Option<&str> {
        text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))
    }

    pub(crate) fn sortable(&self) -> Vec<u8> {
        self.0.clone()
    }

    /// Reads a version as an operator types it: integers, hex after `0x`, or times, with commas between.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let part = |text: &str| {
            if let Some(hex) = Self::after_0x(text) {
                return Self::of_digits(false, hex, 16);
            }
            let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
            Self::of_digits(text.starts_with('-'), digits, 10).or_else(|| {
                let nanos = time::plausible(time::parse(text)?).ok()?;
                Some(Self::integer(false, nanos))
            })
        };
        let mut parts = text.split(',').map(str::trim).map(part);
        parts.try_fold(Self::default(), |version, part| Some(version.then(part?)))
    }

    /// The text of what [`Self::sortable`] stored.
    pub(crate) fn stored_text(sortable: &[u8]) -> String {
        Self(sortable.to_vec()).to_string()
    }

    /// For people: hex and times as such, where the handler's `paths` say that they are.
    pub(crate) fn spelt(&self, paths: &str) -> String {
        let (numbers, paths): (Vec<_>, Vec<_>) =
            (self.numbers().collect(), paths.split(", ").collect());
        if numbers.len() != paths.len() {
            return self.to_string();
        }
        let spelt = numbers.iter().zip(paths).map(|(number, path)| {
            let decimal = number.to_string();
            match (path.rsplit_once(" as "), decimal.parse()) {
                (Some((_, "hex")), _) if !number.negative => format!("0x{}", number.digits(16)),
                (Some((_, "time")), Ok(nanos)) => time::format(nanos),
                _ => decimal,
            }
        });
        spelt.collect::<Vec<_>>().join(",")
    }

    fn numbers(&self) -> impl Iterator<Item = Number> {
        let mut bytes = self.0.iter();
        std::iter::from_fn(move || {
            let length = *bytes.next()?;
            let negative = length < 0x80;
            let flip = if negative { 0xff } else { 0 };
            let digits = bytes.by_ref().take(usize::from((length ^ flip) - 0x80));
            Some(Number {
                negative,
                magnitude: digits.map(|digit| digit ^ flip).collect(),
            })
        })
    }
}

/// Its numbers in decimal. Outbound keys are derived from this text, so it is frozen.
impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, number) in self.numbers().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            write!(f, "{comma}{number}")?;
        }
        Ok(())
    }
}

struct Number {
    negative: bool,
    magnitude: Vec<u8>,
}

impl Number {
    fn digits(&self, radix: u32) -> String {
        let digits = rebase(self.magnitude.iter().map(|&byte| byte.into()), 256, radix);
        let digit = |digit| char::from(b"0123456789ABCDEF"[usize::from(digit)]);
        digits.into_iter().map(digit).collect()
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.negative { "-" } else { "" };
        write!(f, "{sign}{}", self.digits(10))
    }
}

/// A number's digits in another base of at most 256, most significant first. There is at least one.
fn rebase(digits: impl IntoIterator<Item = u32>, from: u32, to: u32) -> Vec<u8> {
    let lowest_digit = |value: u32| (value % to).to_le_bytes()[0];
    let mut result = vec![0];
    for mut carry in digits {
        for digit in &mut result {
            carry += u32::from(*digit) * from;
            (*digit, carry) = (lowest_digit(carry), carry / to);
        }
        while carry > 0 {
            result.push(lowest_digit(carry));
            carry /= to;
        }
    }
    result.reverse();
    result
}

#[cfg(test)]
mod tests {
    use super::Version;

    fn integer(value: i128) -> Version {
        Version::integer(value < 0, value.unsigned_abs())
    }

    #[test]
    fn sortable_bytes_order_versions_by_value() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut parts = || [(); 2].map(|()| rng.i128(..) >> rng.u32(..200).min(126));
        let sortable = |[major, minor]: [i128; 2]| integer(major).then(integer(minor)).sortable();
        for _ in 0..20_000 {
            let (left, right) = (parts(), parts());
            assert_eq!(
                sortable(left).cmp(&sortable(right)),
                left.cmp(&right),
                "{left:?} {right:?}"
            );
        }
        assert!(Version::integer(false, u128::MAX).sortable() > integer(i128::MAX).sortable());
    }

    /// Digits that often share a length or a beginning with the last ones, and often start with zeros.
    fn digits_like(last: &str, radix: u32, random: &mut fastrand::Rng) -> String {
        let length = [last.len(), random.usize(1..=128)][random.usize(..2)];
        let kept = &last[..random.usize(..=last.len().min(length))];
        let zeros = "0".repeat(random.usize(..3));
        let digits = kept.chars().chain(zeros.chars());
        let fresh = std::iter::repeat_with(|| random.digit(radix));
        digits.chain(fresh).take(length).collect()
    }

    #[test]
    fn long_numbers_sort_as_their_padded_digits_do() {
        let mut random = fastrand::Rng::with_seed(16);
        for radix in [10, 16] {
            let stored = |(digits, tie): &(String, i128)| {
                let number = Version::of_digits(false, digits, radix).unwrap();
                number.then(integer(*tie)).sortable()
            };
            let padded = |(digits, tie): &(String, i128)| (format!("{digits:0>128}"), *tie);
            let mut last = ("0".to_owned(), 0);
            for _ in 0..2000 {
                let next = (digits_like(&last.0, radix, &mut random), random.i128(-1..2));
                assert_eq!(
                    stored(&last).cmp(&stored(&next)),
                    padded(&last).cmp(&padded(&next)),
                    "{last:?} {next:?}"
                );
                last = next;
            }
        }
    }

    #[test]
    fn digits_are_stored_as_the_integer_that_they_spell() {
        let mut random = fastrand::Rng::with_seed(16);
        for _ in 0..2000 {
            let value = random.u128(..).checked_shr(random.u32(..=128)).unwrap_or(0);
            let stored = Some(Version::integer(false, value));
            assert_eq!(Version::parse(&format!("{value:045}")), stored);
            assert_eq!(Version::parse(&format!("{value:#x}")), stored);
            assert_eq!(Version::parse(&format!("0X00{value:X}")), stored);
        }
        assert_eq!(Version::parse("-0"), Version::parse("0"));
    }

    #[test]
    fn a_version_reads_back_as_it_was_typed() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut texts = vec![format!("0,{},{},{}", u128::MAX, i128::MIN, "9".repeat(128))];
        texts.extend((0..1000).map(|_| {
            let mut part = || random.i128(..) >> random.u32(..128);
            format!("{},{}", part(), part())
        }));
        for text in texts {
            assert_eq!(
                Version::stored_text(&Version::parse(&text).unwrap().sortable()),
                text
            );
        }
        let typed = "0x55AED6DCD90281E5,2027-01-31T09:30:00.250000000Z,7";
        let version = Version::parse(typed).unwrap();
        assert_eq!(version.spelt("a as hex, b as time, c"), typed);
    }

    /// An attempt is listed in decimal, and released by that text.
    #[test]
    fn the_longest_hex_reads_back_from_decimal() {
        let version = Version::of_digits(false, &"f".repeat(128), 16).unwrap();
        assert_eq!(Version::parse(&version.to_string()), Some(version));
    }

    #[test]
    fn other_text_is_no_version() {
        let too_long = "1".repeat(200);
        for text in [
            "", "7,", "-", "--1", "1.5", "1e3", "AB", "0x", "٣", &too_long,
        ] {
            assert_eq!(Version::parse(text), None, "{text}");
        }
    }
}
