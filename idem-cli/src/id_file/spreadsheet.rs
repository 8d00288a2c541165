//! What a spreadsheet does to a column of ids.

/// A spreadsheet keeps so many digits of a number, and writes zeros for the rest.
const KEPT_DIGITS: usize = 15;
/// An ordinary space may part two columns, so it is not among them.
const GROUP_MARKS: [char; 6] = [',', '.', '\'', '’', '\u{a0}', '\u{202f}'];

/// The digits of `1,234,567`, `1.234.567,00` or `42.0`, where they are beyond doubt.
pub fn integer(cell: &str) -> Option<String> {
    let (sign, number) = cell.split_at(usize::from(cell.starts_with('-')));
    let whole = match number.rsplit_once(['.', ',']) {
        // `1.000` is one or a thousand.
        Some((whole, "000")) if !whole.contains(GROUP_MARKS) => return None,
        Some((whole, zeros)) if zeros.len() != 3 && zeros.bytes().all(|it| it == b'0') => whole,
        _ => number,
    };
    let mark = whole.chars().find(|c| GROUP_MARKS.contains(c));
    let groups: Vec<_> = whole.split(|c| Some(c) == mark).collect();
    let is_grouped = |first: &str, rest: &[&str]| {
        (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && rest.iter().all(|it| it.len() == 3)
    };
    let digits = groups.concat();
    let is_sure =
        (mark.is_none() || is_grouped(groups[0], &groups[1..])) && digits.len() <= KEPT_DIGITS;
    (is_sure && is_digits(&digits)).then(|| format!("{sign}{digits}"))
}

/// `1.23457E+17`, `1,23457E+17`, `1,234,567` or `42.0`.
pub fn is_formatted_number(cell: &str) -> bool {
    let is_float =
        cell.contains(['.', ',', '+']) && cell.replacen(',', ".", 1).parse::<f64>().is_ok();
    let mut groups = cell.trim_start_matches('-').split(GROUP_MARKS);
    let is_grouped = groups
        .next()
        .is_some_and(|first| first.len() <= 3 && is_digits(first))
        && groups
            .next()
            .is_some_and(|second| second.len() == 3 && is_digits(second))
        && groups.all(|group| group.len() <= 3 && is_digits(group));
    is_float || is_grouped
}

/// `#VALUE!`, or the `####` of a column that is too narrow.
pub fn is_error(cell: &str) -> bool {
    cell.starts_with("##") || cell.starts_with('#') && cell.ends_with(['!', '?'])
}

/// Whether a row that starts with `cell` sums up the others.
pub fn is_total(cell: &str) -> bool {
    const LABELS: &str =
        "total totals subtotal grandtotal sum count summe gesamt totale totaal somme suma";
    let letters = cell.trim_end_matches(':').replace([' ', '-'], "");
    LABELS
        .split(' ')
        .any(|label| label.eq_ignore_ascii_case(&letters))
}

/// Watches the long numbers of a file for zeros where their last digits should be.
#[derive(Default)]
pub struct Rounding {
    first: Option<(u64, String)>,
    zeros: usize,
    is_ruled_out: bool,
}

impl Rounding {
    pub fn see(&mut self, line: u64, id: &str) {
        let digits = id.trim_start_matches(['-', '0']);
        if digits.len() > KEPT_DIGITS && is_digits(digits) {
            self.is_ruled_out |= digits.trim_end_matches('0').len() > KEPT_DIGITS;
            self.zeros += digits.len() - KEPT_DIGITS;
            self.first.get_or_insert_with(|| (line, id.to_owned()));
        }
    }

    /// The first of them and its line, if chance would give so many zeros less than once in a hundred files.
    pub fn evidence(&self) -> Option<&(u64, String)> {
        self.first
            .as_ref()
            .filter(|_| !self.is_ruled_out && self.zeros > 2)
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::{GROUP_MARKS, integer, is_formatted_number};

    #[test]
    fn a_grouped_number_is_read_exactly_or_not_at_all() {
        let numbers =
            (1..2000_u64).map(|seed| seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (seed % 54));
        for (number, mark) in numbers
            .filter(|&it| it > 999)
            .zip(GROUP_MARKS.iter().cycle())
        {
            let digits = number.to_string();
            let mut grouped = digits.clone();
            for at in (1..digits.len()).rev().skip(2).step_by(3) {
                grouped.insert(at, *mark);
            }
            assert!(is_formatted_number(&grouped), "{grouped}");
            let is_in_doubt = digits.len() > 15
                || number < 1_000_000 && number % 1000 == 0 && ",.".contains(*mark);
            assert_eq!(integer(&grouped), (!is_in_doubt).then_some(digits));
        }
    }
}
