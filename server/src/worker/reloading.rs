//! A worker's part in a reload.

use super::{Host, Service};
use crate::conn::ConnLimits;
use crate::error::Result;
use crate::listen::ListenerConfig;
use crate::observe::metrics::Activity;
use coreloop_config::Config;
use coreloop_loop::Loop;
use std::mem;
use std::sync::Arc;

impl<S: Service> Host<S> {
    pub(crate) fn tell_service(&mut self, lp: &mut Loop<Self>, config: &Config) -> Result {
        let told = self.call(lp, Activity::Reload, |service, worker| {
            service.on_reload(worker, config)
        });
        told.unwrap_or_else(|| Err("on_reload panicked".into()))
    }

    pub(crate) fn change_rules(
        &mut self,
        lp: &Loop<Self>,
        config: &Config,
        entrances: Arc<[ListenerConfig]>,
    ) {
        let new = ConnLimits::new(config);
        let old = mem::replace(&mut self.table.common.rules, new);
        self.table.common.entrances = entrances;
        for index in (0..self.table.slots()).filter(|_| old != new) {
            if self.table.get(index).is_some() {
                self.table.edit(index).0.change_rules(&old, &new, lp.now());
            }
        }
        self.publish_account();
    }
}
