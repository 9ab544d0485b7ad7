//! Rows of a spreadsheet that sum up others.

use csv::StringRecord;

/// A row whose label ends with one of these is a summary, whatever its numbers.
const TOTALS: &str =
    "total totals subtotal grandtotal gesamt gesamtergebnis totale totaal итого 合计 合計";

/// The words that label a summary only if its numbers bear them out, as `max` may also be a mode of pooling.
const AGGREGATES: [(&str, Aggregate); 7] = [
    ("sum summe somme total", |it| it.sum),
    ("average avg mean mittelwert moyenne", |it| it.sum / it.sorted.len() as f64),
    ("geomean", |it| (it.logarithms / it.sorted.len() as f64).exp()),
    ("median", |it| it.sorted[(it.sorted.len() - 1) / 2].midpoint(it.sorted[it.sorted.len() / 2])),
    ("min minimum", |it| it.sorted[0]),
    ("max maximum", |it| it.sorted[it.sorted.len() - 1]),
    ("count", |it| it.sorted.len() as f64),
];

type Aggregate = fn(&Sizes) -> f64;

/// One column of the rows so far.
#[derive(Default)]
struct Sizes {
    sorted: Vec<f64>,
    sum: f64,
    logarithms: f64,
}

/// The first row that sums up those above it, and its label. `sizes` gives a row's m, n and k.
pub fn find_summary(
    rows: &[StringRecord],
    sizes: impl Fn(&StringRecord) -> [Option<f64>; 3],
) -> Option<(&StringRecord, &str)> {
    let mut above: [Sizes; 3] = Default::default();
    for (index, row) in rows.iter().enumerate() {
        let sizes = sizes(row);
        // A spreadsheet may round what it shows.
        let agrees = |aggregate: Aggregate| {
            sizes.iter().zip(&above).all(|(size, above)| {
                !above.sorted.is_empty()
                    && size.is_some_and(|it| (it - aggregate(above)).abs() < 1.0)
            })
        };
        let is_label = |&(column, cell): &(usize, &str)| {
            let words = words(cell);
            let is_among = |names: &str, word: &String| names.split(' ').any(|it| it == word);
            let is_total = words.last().is_some_and(|it| is_among(TOTALS, it));
            // A word that the row above has too is a value of its column.
            let is_new = || rows[index - 1].get(column) != Some(cell);
            is_total
                || AGGREGATES.iter().any(|&(names, aggregate)| {
                    words.iter().any(|it| is_among(names, it)) && is_new() && agrees(aggregate)
                })
        };
        if index > 0
            && let Some((_, label)) = row.iter().enumerate().find(is_label)
        {
            return Some((row, label));
        }
        for (size, above) in sizes.into_iter().zip(&mut above) {
            let Some(size) = size else { continue };
            above.sorted.insert(above.sorted.partition_point(|&it| it <= size), size);
            above.sum += size;
            above.logarithms += size.ln();
        }
    }
    None
}

/// In lower case, without punctuation. `pool_max` is one word.
fn words(cell: &str) -> Vec<String> {
    let letters = |word: &str| word.to_lowercase().replace(|it: char| !it.is_alphanumeric(), "");
    cell.split_whitespace().map(letters).filter(|it| !it.is_empty()).collect()
}
