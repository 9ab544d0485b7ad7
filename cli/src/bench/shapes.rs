//! The CSV files of `--shapes`.

use std::path::Path;

use anygemm::Layout;
use anygemm_conformance::flavour::{LINEAR, Orders};
use anyhow::{Context, Result, bail, ensure};
use csv::StringRecord;

use super::totals::find_summary;

const COLUMNS: [&str; 5] = ["m", "n", "k", "a_t", "b_t"];
/// Columns that would change a product, if they were read.
const FLAGS: [(&str, &str); 3] =
    [("batch", "--batch"), ("precision", "--precision"), ("dtype", "--precision")];

pub fn read(path: &Path) -> Result<Vec<([usize; 3], Orders)>> {
    let shapes = std::fs::read(path).map_err(Into::into).and_then(|bytes| parse(&bytes));
    shapes.with_context(|| path.display().to_string())
}

fn parse(bytes: &[u8]) -> Result<Vec<([usize; 3], Orders)>> {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    // The delimiter is whichever makes some line a header. Titles may stand above that line.
    for delimiter in *b",;\t|" {
        let mut reader = csv::ReaderBuilder::new();
        reader.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
        let mut records = reader.from_reader(text.as_bytes()).into_records().map_while(Result::ok);
        let Some((header, columns)) = records.find_map(|it| columns(&it).map(|found| (it, found)))
        else {
            continue;
        };
        for name in COLUMNS {
            ensure!(
                header.iter().filter(|it| is_named(it, name)).count() < 2,
                "two columns are named {name}"
            );
        }
        ensure!(columns[3].is_some() == columns[4].is_some(), "give both a_t and b_t, or neither");
        for (name, flag) in FLAGS {
            if header.iter().any(|it| is_named(it, name)) {
                log::warn!("the column {name} is ignored: {flag} sets it for every shape");
            }
        }
        let is_data = |record: &StringRecord| {
            // `#REF!` is a broken cell, and no comment.
            let comment =
                record.get(0).is_some_and(|first| first == "#" || first.starts_with("# "));
            !(comment || record.iter().all(str::is_empty) || *record == header)
        };
        let rows: Vec<_> = records.filter(is_data).collect();
        let shape = |record| {
            shape(record, header.len(), columns).with_context(|| format!("line {}", line(record)))
        };
        let cells = |record: &StringRecord| {
            [0, 1, 2].map(|axis| record.get(columns[axis].unwrap_or(0)).and_then(decimal))
        };
        if let Some((row, label)) = find_summary(&rows, cells) {
            bail!(
                "line {}: the row {label:?} sums up others, and is no shape: delete it, or rename it if it is one",
                line(row)
            );
        }
        let shapes = rows.iter().map(shape).collect::<Result<Vec<_>>>()?;
        let ((last, _), others) = shapes.split_last().context("no shape follows the header")?;
        let sum = |axis: usize| others.iter().map(|it| it.0[axis] as u64).sum::<u64>();
        if others.len() > 1 && (0..3).all(|axis| sum(axis) == last[axis] as u64) {
            let line = line(&rows[others.len()]);
            log::warn!("line {line} is the sum of the rows above it: delete it if it is no shape");
        }
        return Ok(shapes);
    }
    bail!("no line names the columns m, n and k")
}

fn line(record: &StringRecord) -> u64 {
    record.position().map_or(0, |position| position.line())
}

/// Case, spaces and punctuation don't count: `A T` is `a_t`.
fn is_named(cell: &str, name: &str) -> bool {
    let letters = |text: &str| text.to_lowercase().replace(|it: char| !it.is_alphanumeric(), "");
    letters(cell) == letters(name)
}

/// Where each of [`COLUMNS`] is, if this is the header.
fn columns(record: &StringRecord) -> Option<[Option<usize>; 5]> {
    let found = COLUMNS.map(|name| record.iter().position(|cell| is_named(cell, name)));
    found[..3].iter().all(Option::is_some).then_some(found)
}

fn shape(
    record: &StringRecord,
    width: usize,
    columns: [Option<usize>; 5],
) -> Result<([usize; 3], Orders)> {
    ensure!(record.iter().skip(width).all(str::is_empty), "it has more cells than the header");
    let cell = |index: usize| columns[index].map(|column| record.get(column).unwrap_or(""));
    let size = |index: usize| {
        let (name, text, most) = (COLUMNS[index], cell(index).unwrap_or(""), Layout::MAX_EXTENT);
        ensure!(
            !is_ambiguous(text),
            "{name} is {text:?}, which may have thousands or decimals: write it in digits alone"
        );
        if let Some((size, true)) = scientific(text) {
            let line = line(record);
            log::warn!("line {line}: {name} is {text}, which may be rounded: it is read as {size}");
        }
        whole_number(text).filter(|size| (1..=most).contains(size)).with_context(|| {
            format!("{name} is {text:?}: write a whole number from 1 to {most}, in digits alone")
        })
    };
    let transposed = |index: usize| match cell(index).unwrap_or("0").to_lowercase().as_str() {
        "false" | "no" | "n" => Ok(false),
        "true" | "yes" | "t" | "y" => Ok(true),
        text => match whole_number(text) {
            Some(flag @ (0 | 1)) => Ok(flag == 1),
            _ => bail!("{} is {text:?}: write 0 or 1", COLUMNS[index]),
        },
    };
    let size = [size(0)?, size(1)?, size(2)?];
    // In BLAS every matrix is column-major, so a transposed one is row-major.
    let orders = if cell(3).is_some() { [!transposed(3)?, !transposed(4)?, true] } else { LINEAR };
    Ok((size, orders))
}

/// A size, or a mean of sizes.
fn decimal(text: &str) -> Option<f64> {
    whole_number(text).map(|it| it as f64).or_else(|| text.replacen(',', ".", 1).parse().ok())
}

fn is_ambiguous(text: &str) -> bool {
    text.split_once(['.', ',']).is_some_and(|(_, rest)| rest == "000")
}

/// A whole number such as `1.760E+03`, and whether its digits end before the units, as those of
/// `4.10E+03` do, which is how a spreadsheet shows 4096.
fn scientific(text: &str) -> Option<(usize, bool)> {
    let (mantissa, exponent) = text.split_once(['e', 'E'])?;
    let decimals = mantissa.split_once(['.', ',']).map_or(0, |(_, decimals)| decimals.len());
    let value: f64 = text.replacen(',', ".", 1).parse().ok()?;
    let is_short = exponent.parse::<i64>().ok()? > decimals as i64;
    (value >= 0.0 && value.fract() == 0.0).then_some((value as usize, is_short))
}

/// Digits, which a spreadsheet may have grouped in threes or given one or two zero decimals. Sizes are
/// whole, so `1.760` is 1760. `1.000` could be 1 or 1000, and is refused.
fn whole_number(text: &str) -> Option<usize> {
    if let Some((number, _)) = scientific(text) {
        return Some(number);
    }
    let decimals = [".0", ".00", ",0", ",00"].into_iter().find_map(|it| text.strip_suffix(it));
    let mut groups =
        decimals.unwrap_or(text).split([',', '.', '\'', '’', ' ', '\u{a0}', '\u{202f}']);
    let (first, rest) = (groups.next()?, groups.collect::<Vec<_>>());
    let grouped = (1..=3).contains(&first.len()) && rest.iter().all(|group| group.len() == 3);
    (rest.is_empty() || (grouped && !is_ambiguous(text)))
        .then(|| (first.to_owned() + &rest.concat()).parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_damage_makes_it_panic() {
        let files = ["m,n,k,a_t,b_t\n\"1,760\",16,8,1,0\n", "Title\r\nK;M;N\r\n8;1.760;16,0\r\n"];
        crate::damage::fuzz(&files.map(Vec::from), 3000, |bytes| parse(bytes).is_ok());
    }
}
