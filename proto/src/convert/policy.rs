//! The policy, with its accounts, partitions and caps.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_ledger::{
    Account, AllocationUnit, Bounds, Caps, CoreOrder, DefaultMemory, Entitlement, Name, Partition, Policy,
    SharingPolicy, UserRules,
};

use super::{InvalidMessage, duration, mirror_enum, optional_stored_name, span, stored_name, stored_names, to_strings};
use crate::v1::{self, policy};

mirror_enum!(AllocationUnit, policy::Unit, Cpu, Core, Socket, Node);
mirror_enum!(CoreOrder, policy::CoreOrder, Cyclic, Block);
mirror_enum!(DefaultMemory, policy::DefaultMemory, Share, Node);

/// Encodes only the keys that were set. This form is stored, and is sent to `SetPolicy`.
impl From<&Policy> for v1::Policy {
    fn from(ours: &Policy) -> Self {
        let mut wire = Self::effective(&ours.clone().with_changed_keys_set());
        for key in std::mem::take(&mut wire.defaulted) {
            wire.clear_key(&key);
        }
        let of_accounts = wire.accounts.values_mut().flat_map(|account| &mut account.entitlement);
        for entitlement in of_accounts.chain(wire.users.values_mut().flat_map(|user| &mut user.entitlement)) {
            entitlement.shares.take_if(|shares| *shares == Entitlement::default().shares);
        }
        wire
    }
}

impl v1::Policy {
    /// Unsets one of [`Policy::keys`]. Returns true if it was set.
    fn clear_key(&mut self, key: &str) -> bool {
        fn clear<T: Default + PartialEq>(field: &mut T) -> bool {
            std::mem::take(field) != T::default()
        }
        let bounds = self.bounds.get_or_insert_default();
        match key {
            "unit" => clear(&mut self.unit),
            "core_order" => clear(&mut self.core_order),
            "gpu_share" => clear(&mut self.gpu_share),
            "default_memory" => clear(&mut self.default_memory),
            "match_policy" => clear(&mut self.match_policy),
            "handover_s" => clear(&mut self.handover),
            "default_limit_s" => clear(&mut self.default_limit),
            "max_limit_s" => clear(&mut self.max_limit),
            "half_life_s" => clear(&mut self.half_life),
            "history_s" => clear(&mut self.history),
            "key_lifetime_s" => clear(&mut self.key_lifetime),
            "bounds.bookings_per_user" => clear(&mut bounds.bookings_per_user),
            "bounds.gpu_hours_per_user" => clear(&mut bounds.gpu_hours_per_user),
            "bounds.exact_windows_per_user" => clear(&mut bounds.exact_windows_per_user),
            "bounds.bookings" => clear(&mut bounds.bookings),
            "bounds.horizon_s" => clear(&mut bounds.horizon),
            "bounds.reserved_per_user_s" => clear(&mut bounds.reserved_per_user),
            "bounds.script_mib_per_user" => clear(&mut bounds.script_mib_per_user),
            _ => unreachable!("every key of a policy has a field"),
        }
    }

    /// Encodes the policy with every default filled in. `GetPolicy` returns this form.
    pub fn effective(ours: &Policy) -> Self {
        Self {
            defaulted: to_strings(ours.unset_keys()),
            unit: policy::Unit::from(ours.unit).into(),
            core_order: policy::CoreOrder::from(ours.core_order).into(),
            gpu_share: Some(ours.gpu_share),
            default_memory: policy::DefaultMemory::from(ours.default_memory).into(),
            match_policy: v1::MatchPolicy::from(ours.match_policy).into(),
            handover: Some(duration(ours.handover)),
            default_limit: Some(duration(ours.default_limit)),
            max_limit: Some(duration(ours.max_limit)),
            bounds: Some(v1::Bounds {
                bookings_per_user: Some(ours.bounds.bookings_per_user),
                gpu_hours_per_user: Some(ours.bounds.gpu_hours_per_user),
                exact_windows_per_user: Some(ours.bounds.exact_windows_per_user),
                bookings: Some(ours.bounds.bookings),
                horizon: Some(duration(ours.bounds.horizon)),
                reserved_per_user: Some(duration(ours.bounds.reserved_per_user)),
                script_mib_per_user: Some(ours.bounds.script_mib_per_user),
            }),
            half_life: Some(duration(ours.half_life)),
            unused_reservation_grace: ours.unused_reservation_grace.map(duration),
            history: Some(duration(ours.history)),
            key_lifetime: Some(duration(ours.key_lifetime)),
            partitions: encode_table(&ours.sharing.partitions),
            accounts: encode_table(&ours.sharing.accounts),
            users: encode_table(&ours.sharing.users),
            user_caps: Some(ours.sharing.user_caps.into()),
        }
    }
}

impl TryFrom<v1::Policy> for Policy {
    type Error = InvalidMessage;

    fn try_from(wire: v1::Policy) -> Result<Self, InvalidMessage> {
        let mut probe = wire.clone();
        let is_defaulted = |key: &str| wire.defaulted.iter().any(|defaulted| defaulted == key);
        let set_keys = Self::keys().filter(|key| probe.clear_key(key) && !is_defaulted(key)).collect();
        let span_or = |field, value: Option<_>, default| value.map_or(Ok(default), |value| span(field, value));
        let bounds = wire.bounds.unwrap_or_default();
        let history = span_or("history", wire.history, Self::default().history)?;
        let max_limit = span_or("max_limit", wire.max_limit, Self::default().max_limit)?;
        let default = Self::defaults_within(max_limit, history);
        Ok(Self {
            set_keys,
            unit: policy::Unit::decode("unit", wire.unit)?.unwrap_or_default(),
            core_order: policy::CoreOrder::decode("core_order", wire.core_order)?.unwrap_or_default(),
            gpu_share: wire.gpu_share.unwrap_or(default.gpu_share),
            default_memory: policy::DefaultMemory::decode("default_memory", wire.default_memory)?.unwrap_or_default(),
            match_policy: v1::MatchPolicy::decode("match_policy", wire.match_policy)?.unwrap_or_default(),
            handover: span_or("handover", wire.handover, default.handover)?,
            default_limit: span_or("default_limit", wire.default_limit, default.default_limit)?,
            max_limit,
            bounds: Bounds {
                bookings_per_user: bounds.bookings_per_user.unwrap_or(default.bounds.bookings_per_user),
                gpu_hours_per_user: bounds.gpu_hours_per_user.unwrap_or(default.bounds.gpu_hours_per_user),
                exact_windows_per_user: bounds.exact_windows_per_user.unwrap_or(default.bounds.exact_windows_per_user),
                bookings: bounds.bookings.unwrap_or(default.bounds.bookings),
                horizon: span_or("bounds.horizon", bounds.horizon, default.bounds.horizon)?,
                reserved_per_user: span_or(
                    "bounds.reserved_per_user",
                    bounds.reserved_per_user,
                    default.bounds.reserved_per_user,
                )?,
                script_mib_per_user: bounds.script_mib_per_user.unwrap_or(default.bounds.script_mib_per_user),
            },
            half_life: span_or("half_life", wire.half_life, default.half_life)?,
            unused_reservation_grace: optional_span("unused_reservation_grace", wire.unused_reservation_grace)?,
            history,
            key_lifetime: span_or("key_lifetime", wire.key_lifetime, default.key_lifetime)?,
            sharing: Arc::new(SharingPolicy {
                partitions: decode_table("partitions", wire.partitions)?,
                accounts: decode_table("accounts", wire.accounts)?,
                users: decode_table("users", wire.users)?,
                user_caps: wire.user_caps.unwrap_or_default().into(),
            }),
        })
    }
}

fn optional_span(field: &str, value: Option<super::Duration>) -> Result<Option<berth_ledger::Span>, InvalidMessage> {
    value.map(|value| span(field, value)).transpose()
}

fn encode_table<'a, K: ToString, V, M: From<&'a V>>(table: &'a BTreeMap<K, V>) -> BTreeMap<String, M> {
    table.iter().map(|(name, rules)| (name.to_string(), rules.into())).collect()
}

fn decode_table<K, M, V>(field: &str, table: BTreeMap<String, M>) -> Result<BTreeMap<K, V>, InvalidMessage>
where
    K: Name + Ord,
    V: TryFrom<M, Error = InvalidMessage>,
{
    table.into_iter().map(|(key, rules)| Ok((stored_name(field, &key)?, rules.try_into()?))).collect()
}

impl From<Caps> for v1::Caps {
    fn from(Caps { gpus, gpu_hours_ahead, waiting_jobs }: Caps) -> Self {
        Self { gpus, gpu_hours_ahead, waiting_jobs }
    }
}

impl From<v1::Caps> for Caps {
    fn from(v1::Caps { gpus, gpu_hours_ahead, waiting_jobs }: v1::Caps) -> Self {
        Self { gpus, gpu_hours_ahead, waiting_jobs }
    }
}

impl From<Entitlement> for v1::Entitlement {
    fn from(Entitlement { shares, priority, caps }: Entitlement) -> Self {
        Self { shares: Some(shares), priority, caps: Some(caps.into()) }
    }
}

impl From<v1::Entitlement> for Entitlement {
    fn from(v1::Entitlement { shares, priority, caps }: v1::Entitlement) -> Self {
        Self { shares: shares.unwrap_or(Self::default().shares), priority, caps: caps.unwrap_or_default().into() }
    }
}

impl From<&Account> for v1::AccountRules {
    fn from(ours: &Account) -> Self {
        Self { users: to_strings(&ours.users), entitlement: Some(ours.entitlement.into()) }
    }
}

impl TryFrom<v1::AccountRules> for Account {
    type Error = InvalidMessage;

    fn try_from(wire: v1::AccountRules) -> Result<Self, InvalidMessage> {
        Ok(Self {
            users: stored_names("accounts.users", &wire.users)?,
            entitlement: wire.entitlement.unwrap_or_default().into(),
        })
    }
}

impl From<&UserRules> for v1::UserRules {
    fn from(ours: &UserRules) -> Self {
        let account = ours.account.as_ref().map(ToString::to_string).unwrap_or_default();
        Self { account, entitlement: Some(ours.entitlement.into()) }
    }
}

impl TryFrom<v1::UserRules> for UserRules {
    type Error = InvalidMessage;

    fn try_from(wire: v1::UserRules) -> Result<Self, InvalidMessage> {
        let account = optional_stored_name("users.account", &wire.account)?;
        Ok(Self { account, entitlement: wire.entitlement.unwrap_or_default().into() })
    }
}

impl From<&Partition> for v1::PartitionRules {
    fn from(ours: &Partition) -> Self {
        Self {
            nodes: to_strings(&ours.nodes),
            default_limit: ours.default_limit.map(duration),
            max_limit: ours.max_limit.map(duration),
            priority: ours.priority,
            is_default: ours.is_default,
            users: to_strings(&ours.users),
            accounts: to_strings(&ours.accounts),
        }
    }
}

impl TryFrom<v1::PartitionRules> for Partition {
    type Error = InvalidMessage;

    fn try_from(wire: v1::PartitionRules) -> Result<Self, InvalidMessage> {
        Ok(Self {
            nodes: stored_names("partitions.nodes", &wire.nodes)?,
            default_limit: optional_span("partitions.default_limit", wire.default_limit)?,
            max_limit: optional_span("partitions.max_limit", wire.max_limit)?,
            priority: wire.priority,
            is_default: wire.is_default,
            users: stored_names("partitions.users", &wire.users)?,
            accounts: stored_names("partitions.accounts", &wire.accounts)?,
        })
    }
}
