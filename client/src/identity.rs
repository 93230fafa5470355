//! Who holds a certificate: a role (the subject's OU) and a name (its CN).

use std::fmt;
use std::str::FromStr;

/// Every controller's certificate has this DNS name, and Berth checks it instead of the address that was dialled. A
/// controller can therefore move, and no other role can pose as one.
pub const CONTROLLER_DNS_NAME: &str = "berth-controller";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Controller,
    Agent,
    Operator,
    User,
    /// A login node, which may obtain certificates for its Unix users.
    Login,
    /// A user, for as long as one of their allocations runs.
    Job,
}

impl Role {
    pub const ALL: [Self; 6] = [Self::Controller, Self::Agent, Self::Operator, Self::User, Self::Login, Self::Job];

    /// Whether a holder with this role has a host's name, and not a Unix user's.
    pub fn is_machine(self) -> bool {
        matches!(self, Self::Controller | Self::Agent | Self::Login)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::Agent => "agent",
            Self::Operator => "operator",
            Self::User => "user",
            Self::Login => "login",
            Self::Job => "job",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not a role: use controller, agent, login, operator or user")]
pub struct InvalidRole {
    text: String,
}

impl FromStr for Role {
    type Err = InvalidRole;

    fn from_str(text: &str) -> Result<Self, InvalidRole> {
        let known = Self::ALL.into_iter().find(|role| role.as_str().eq_ignore_ascii_case(text));
        known.ok_or_else(|| InvalidRole { text: text.to_owned() })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub role: Role,
    pub name: String,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.role, self.name)
    }
}
