---
- name: See whether the controller runs
  ansible.builtin.systemd:
    name: berth-controller
  register: berth_unit_before

- name: Install the package on {{ inventory_hostname }}
  ansible.builtin.apt:
    deb: /var/cache/berth.deb

# dpkg succeeds even if the restart fails, and the next restart could then cost the majority. This must not wait for a
# leader: a controller with a new release may follow none until a majority has that release.
- name: Check that the controller has come back
  ansible.builtin.systemd:
    name: berth-controller
  register: berth_unit_after
  failed_when: berth_unit_after.status.ActiveState != 'active'
  when: berth_unit_before.status.ActiveState == 'active'
