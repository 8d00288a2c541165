//! The figures of one scenario, as a Markdown table and as a chart.

#![allow(clippy::cast_precision_loss, reason = "counts are far below 2^52")]

use std::fmt::{self, Write};
use std::time::Duration;

use crate::contenders::Contender;
use crate::workload::Measurement;

/// One contender's runs.
pub struct Runs {
    pub contender: Contender,
    rates: Vec<f64>,
    latencies: Vec<Duration>,
    round_trips_a_message: Option<f64>,
}

impl Runs {
    pub fn of(contender: Contender) -> Self {
        Self {
            contender,
            rates: Vec::new(),
            latencies: Vec::new(),
            round_trips_a_message: None,
        }
    }

    pub fn add(&mut self, measurement: Measurement, round_trips: Option<u64>) {
        self.rates.push(measurement.per_second);
        self.rates.sort_by(f64::total_cmp);
        self.latencies.extend(measurement.latencies);
        self.latencies.sort();
        self.round_trips_a_message =
            round_trips.map(|count| count as f64 / measurement.delivered as f64);
    }

    fn median_rate(&self) -> f64 {
        self.rates[self.rates.len() / 2]
    }

    fn latency_ms(&self, percentile: usize) -> f64 {
        self.latencies[self.latencies.len() * percentile / 100].as_secs_f64() * 1000.0
    }
}

pub struct Report {
    pub name: &'static str,
    pub runs: Vec<Runs>,
    pub bytes_a_claim: Option<i64>,
}

impl Report {
    fn ratio(&self, runs: &Runs) -> f64 {
        runs.median_rate() / self.runs[0].median_rate()
    }

    /// A bar for each contender's throughput against the baseline.
    pub fn chart(&self) -> Result<String, fmt::Error> {
        let longest = self
            .runs
            .iter()
            .map(|runs| self.ratio(runs))
            .fold(1.0, f64::max);
        let mut svg = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='680' height='{}' font-family='sans-serif' font-size='14'>\n\
             <rect width='100%' height='100%' fill='white'/>\n\
             <text x='16' y='26' font-weight='bold'>Throughput against the hand-written recipe: {}</text>\n",
            self.runs.len() * 28 + 52,
            self.name
        );
        for (runs, y) in self.runs.iter().zip((44..).step_by(28)) {
            let (contender, ratio, text_y) = (runs.contender, self.ratio(runs), y + 15);
            let width = ratio / longest * 410.0;
            let fill = if contender.to_string().starts_with("idem") {
                "#1f6feb"
            } else {
                "#9aa4b0"
            };
            writeln!(
                svg,
                "<text x='190' y='{text_y}' text-anchor='end'>{contender}</text>"
            )?;
            writeln!(
                svg,
                "<rect x='200' y='{y}' width='{width:.0}' height='20' fill='{fill}'/>"
            )?;
            writeln!(
                svg,
                "<text x='{:.0}' y='{text_y}'>{ratio:.2}×</text>",
                width + 208.0
            )?;
        }
        Ok(svg + "</svg>\n")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "### {}\n", self.name)?;
        writeln!(
            f,
            "| Contender                  | Messages/s |  Ratio | p50 ms | p99 ms | Round trips |"
        )?;
        writeln!(
            f,
            "|----------------------------|-----------:|-------:|-------:|-------:|------------:|"
        )?;
        for runs in &self.runs {
            writeln!(
                f,
                "| {:26} | {:10.0} | {:6.2} | {:6.2} | {:6.2} | {:>11} |",
                runs.contender.to_string(),
                runs.median_rate(),
                self.ratio(runs),
                runs.latency_ms(50),
                runs.latency_ms(99),
                runs.round_trips_a_message
                    .map(|count| format!("{count:.1}"))
                    .unwrap_or_default(),
            )?;
        }
        match self.bytes_a_claim {
            Some(bytes) => writeln!(f, "\nidem stores {bytes} bytes a claim, indexes included."),
            None => Ok(()),
        }
    }
}
