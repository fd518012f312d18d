//! A case is judged only if its control agrees with its reference.

use anyhow::Result;

use super::Ratio;

/// By how much the control may differ from the reference.
const TOLERANCE: f64 = 0.05;
const ATTEMPTS: usize = 3;

/// Repeats `attempt`, which gives its results and the control's ratio, until the control agrees.
/// Returns the last results, and their control's ratio if it still disagrees.
pub(super) fn repeat<T>(
    case: &str,
    mut attempt: impl FnMut() -> Result<(T, Ratio)>,
) -> Result<(T, Option<Ratio>)> {
    let mut attempts = 0;
    loop {
        let (results, control) = attempt()?;
        attempts += 1;
        let agrees = (control.median - 1.0).abs() <= TOLERANCE;
        if agrees || attempts == ATTEMPTS {
            return Ok((results, (!agrees).then_some(control)));
        }
        println!("The control of {case} stood at {control}, so the case runs again.\n");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The index of the attempt that counts, and whether it gets a verdict.
    fn outcome(controls: &[f64]) -> (usize, bool) {
        let mut controls = controls.iter().enumerate();
        let attempt = || {
            let (index, &control) = controls.next().unwrap();
            Ok((index, Ratio::paired(&[control], &[1.0])))
        };
        let (index, disagreement) = repeat("case", attempt).unwrap();
        (index, disagreement.is_none())
    }

    #[test]
    fn a_case_runs_at_most_twice_more_until_its_control_agrees() {
        assert_eq!(outcome(&[1.04]), (0, true));
        assert_eq!(outcome(&[1.06, 0.94, 0.96]), (2, true));
        assert_eq!(outcome(&[2.5, 0.9, f64::NAN]), (2, false));
    }
}
