//! Markdown tables that also line up in a terminal.

use std::fmt;

pub struct Table {
    title: String,
    /// The header comes first.
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: impl ToString, header: &[&str]) -> Self {
        let header = header.iter().map(ToString::to_string).collect();
        Self {
            title: title.to_string(),
            rows: vec![header],
        }
    }

    pub fn row(&mut self, cells: impl Into<Vec<String>>) {
        let cells = cells.into();
        assert_eq!(cells.len(), self.rows[0].len());
        self.rows.push(cells);
    }

    fn width(&self, column: usize) -> usize {
        let widths = self.rows.iter().map(|row| row[column].chars().count());
        widths.max().unwrap_or(0)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: Vec<_> = (0..self.rows[0].len())
            .map(|column| self.width(column))
            .collect();
        let rule = widths.iter().map(|&width| "-".repeat(width)).collect();

        writeln!(f, "### {}\n", self.title)?;
        for row in [&self.rows[0], &rule].into_iter().chain(&self.rows[1..]) {
            for (cell, &width) in row.iter().zip(&widths) {
                write!(f, "| {cell:width$} ")?;
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up() {
        let mut table = Table::new("Title", &["name", "µs"]);
        table.row(["floor".into(), "1".into()]);
        let expected = "### Title\n\n| name  | µs |\n| ----- | -- |\n| floor | 1  |\n";
        assert_eq!(table.to_string(), expected);
    }
}
