//! Collects a session's lessons and hands them to the trainer.

use super::LiveSession;
use crate::tenant::{Settings, Tenant};
use crate::users::Profiles;
use stillme_engine::{Chunk, Interest, Lesson, Millis, Notebook, Warrant, millis};
use stillme_features::Source;
use stillme_store::{Homework, Registration};
use tokio::sync::OwnedSemaphorePermit;

#[derive(Default)]
pub(super) struct Study {
    /// Rows are far larger than a session, so only so many sessions hold any.
    desk: Option<Box<Desk>>,
    /// A session is a candidate for a first profile once.
    offered: [bool; Source::ALL.len()],
}

struct Desk {
    notebook: Notebook,
    began: Millis,
    _permit: Option<OwnedSemaphorePermit>,
}

/// What a session is being studied under.
pub(super) struct Course<'a> {
    pub(super) tenant: &'a Tenant,
    pub(super) settings: &'a Settings,
    pub(super) session: &'a LiveSession,
    pub(super) profiles: &'a Profiles,
    pub(super) registration: &'a Registration,
    pub(super) now: Millis,
}

impl Study {
    pub(super) fn note(&mut self, chunk: &Chunk<'_>, course: &Course<'_>) {
        let policy = &course.settings.config.learning;
        let features = chunk.row.map(|(features, _)| features);
        let enrolled = course.profiles.enrolled[chunk.source as usize];
        let interest = Interest {
            enrolled: enrolled.is_some(),
            update_due: enrolled
                .is_some_and(|(_, learned)| course.now - learned >= millis(policy.update_interval)),
            strong_login: course.registration.strong_login,
            least_chunks: features.map_or(0, |features| course.settings.bounds(features).least),
        };
        let warrant = interest.warrant(chunk, policy);
        if warrant == Some(Warrant::Unconfirmed) && self.offered[chunk.source as usize] {
            return;
        }
        if let Some(warrant) = warrant.filter(|_| self.desk.is_none()) {
            let Tenant { sessions, pressure, .. } = course.tenant;
            let has_room = !pressure.is_busy() && sessions.notebooks.available_permits() > 0;
            let permit =
                has_room.then(|| sessions.notebooks.clone().try_acquire_owned().ok()).flatten();
            // Step-ups are few, and a grace that teaches nothing would be followed by another.
            if permit.is_some() || warrant == Warrant::SecondFactor {
                let began = course.now;
                self.desk =
                    Some(Box::new(Desk { notebook: Notebook::default(), began, _permit: permit }));
            }
        }
        let Some(desk) = &mut self.desk else { return };
        if let Some(lesson) = desk.notebook.note(chunk, interest, policy) {
            self.offered[chunk.source as usize] |= lesson.warrant == Warrant::Unconfirmed;
            hand_in(lesson, desk.began, course.tenant, course.session, course.registration);
        }
        self.desk.take_if(|desk| desk.notebook.is_empty());
    }

    pub(super) fn collected_chunks(&self) -> usize {
        self.desk.as_ref().map_or(0, |desk| desk.notebook.len())
    }

    pub(super) fn discard(&mut self) {
        self.desk = None;
    }

    pub(super) fn conclude(
        &mut self,
        tenant: &Tenant,
        session: &LiveSession,
        registration: &Registration,
    ) {
        let Some(desk) = self.desk.take() else { return };
        for lesson in desk.notebook.close(&tenant.settings.load().config.learning) {
            hand_in(lesson, desk.began, tenant, session, registration);
        }
    }
}

fn hand_in(
    lesson: Lesson,
    began: Millis,
    tenant: &Tenant,
    session: &LiveSession,
    registration: &Registration,
) {
    let (user, roles) = (registration.user.clone(), registration.roles.clone());
    let homework =
        Homework { user, roles, session: tenant.store.session_hash(&session.id), began, lesson };
    if !tenant.trainer.queue(session.user.clone(), homework) {
        tenant.metrics.lesson("shed");
    }
}
