//! The plans that a device used last.

use std::rc::Rc;

use anygemm_core::internal::plan::Plan;
use anygemm_core::internal::target::Target;
use anygemm_core::{PlanOptions, Problem, Result};

const MOST_PLANS: usize = 256;

#[derive(Default)]
pub struct Plans {
    /// The last is the one that was used last.
    kept: Vec<(PlanOptions, Rc<Plan>)>,
    pub made: u32,
}

impl Plans {
    pub fn get(
        &mut self,
        target: &Target,
        bounds: &Problem,
        options: PlanOptions,
    ) -> Result<Rc<Plan>> {
        let known = self.kept.iter().rposition(|it| it.1.bounds() == bounds && it.0 == options);
        let plan = match known {
            Some(index) => self.kept.remove(index).1,
            None => {
                self.made += 1;
                Rc::new(Plan::new(target, bounds, &options)?)
            }
        };
        if self.kept.len() == MOST_PLANS {
            self.kept.remove(0);
        }
        self.kept.push((options, plan.clone()));
        Ok(plan)
    }
}
