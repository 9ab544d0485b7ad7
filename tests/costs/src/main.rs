//! Times kernels, fits a cost model, or shows where one goes wrong.

use anygemm_core::internal::select::{self, Model};
use anygemm_costs::timings::{self, Product};
use anygemm_costs::{Subject, fit, timer};
use anyhow::{Context, Result, bail};

const USAGE: &str = "expected cuda or wgpu, and then `time ANYGEMM TOP`, `fit` or `misses`";
const STEPS: usize = 30;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let subject = Subject::ALL
        .into_iter()
        .find(|it| arguments.first() == Some(&it.backend))
        .context(USAGE)?;
    if let ["time", command, top] = arguments[1..] {
        return timer::update(subject, command, top);
    }
    let products = timings::read(subject)?;
    let Model { names, values } = select::model(&products[0].target);
    let (held_back, seen): (Vec<_>, Vec<_>) = products.iter().partition(|it| it.is_held_back);
    let values = match arguments[1..] {
        ["fit"] => rewrite(subject, names, &fit::fit(&seen, values, STEPS))?,
        ["misses"] => values.to_vec(),
        _ => bail!(USAGE),
    };
    // Only the fit's own products are shown, so that nobody shapes the model after the others.
    show_misses(&seen, &values);
    for (name, products) in [("fitted", &seen), ("held back", &held_back)] {
        let [mean, worst] = fit::losses(products, &values);
        println!(
            "{} {name}: the choice takes {mean:.3} times the best, and {worst:.3} at worst",
            products.len()
        );
    }
    Ok(())
}

/// Writes the values into the model's source, to three digits, and gives them as written.
fn rewrite(subject: Subject, names: &[&str], values: &[f64]) -> Result<Vec<f64>> {
    let rounded: Vec<f64> =
        values.iter().map(|it| format!("{it:.2e}").parse()).collect::<Result<_, _>>()?;
    let with_value =
        |line: &str| match names.iter().position(|it| line.starts_with(&format!("    {it} = "))) {
            Some(index) => format!("    {} = {:?},\n", names[index], rounded[index]),
            None => format!("{line}\n"),
        };
    let source: String =
        std::fs::read_to_string(subject.coefficients())?.lines().map(with_value).collect();
    std::fs::write(subject.coefficients(), source)?;
    Ok(rounded)
}

fn show_misses(products: &[&Product], values: &[f64]) {
    let mut misses: Vec<_> = products.iter().map(|&it| (it, fit::choice(it, values))).collect();
    misses.sort_by(|x, y| y.1.1.total_cmp(&x.1.1));
    for (product, (chosen, loss)) in misses.into_iter().take(24) {
        println!("{loss:.2} {}", product.line);
        for it in
            product.timings.iter().min_by(|x, y| x.us.total_cmp(&y.us)).into_iter().chain([chosen])
        {
            println!(
                "    {} took {} µs, estimated {:.2}",
                it.label,
                it.us,
                it.passes.microseconds(&product.target, values)
            );
        }
    }
}
