//! Statistics, and how they are printed.

use anyhow::{Context, Result};

pub fn heading(text: &str) {
    println!("\n## {text}");
}

pub fn line(label: &str, figure: impl std::fmt::Display) {
    println!("{label:<48}{figure}");
}

/// With commas between the thousands.
pub fn grouped(number: usize) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (sorted.len().saturating_sub(1) as f64 * share).round();
    sorted.get(rank as usize).copied().unwrap_or(f64::NAN)
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

/// The median of the round-by-round ratios, so that a slow spell of the machine cancels out.
pub fn ratio(label: &str, ours: &[f64], theirs: &[f64]) {
    let ratios: Vec<f64> = ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs).collect();
    let [low, middle, high] = [0.25, 0.5, 0.75].map(|share| quantile(&ratios, share));
    line(label, format_args!("{middle:.2} (quartiles {low:.2} to {high:.2})"));
}

/// Each contestant has one turn in every round, and each round starts with another.
pub fn turns(rounds: usize, contestants: usize) -> impl Iterator<Item = usize> {
    (0..rounds).flat_map(move |round| (0..contestants).map(move |turn| (round + turn) % contestants))
}

pub fn interleave<const N: usize>(
    rounds: usize,
    mut measure: impl FnMut(usize) -> Result<f64>,
) -> Result<[Vec<f64>; N]> {
    let mut series = [const { Vec::new() }; N];
    for contestant in turns(rounds, N) {
        series[contestant].push(measure(contestant)?);
    }
    Ok(series)
}

/// Reads a figure from another program's output.
pub fn number_after(text: &str, label: &str) -> Result<f64> {
    let (_, rest) = text.split_once(label).with_context(|| format!("no {label:?} in {text:?}"))?;
    let digits = rest.trim_start().split(|c: char| !c.is_ascii_digit() && c != '.').next();
    Ok(digits.unwrap_or_default().parse()?)
}
