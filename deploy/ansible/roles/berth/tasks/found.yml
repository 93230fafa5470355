---
- name: Make the CA
  ansible.builtin.command:
    argv: [berth, cert, init, --dir, "{{ berth_ca_folder }}"]
    creates: "{{ berth_ca_folder }}/ca.pem"

- name: Certify the first controller
  ansible.builtin.command:
    argv: [berth, cert, issue, --dir, "{{ berth_ca_folder }}", --role, controller, --name, "{{ inventory_hostname }}",
           --out, "{{ berth_first_tls }}"]
    creates: "{{ berth_first_tls }}/ca.pem"

# After a lost disk it may have joined again by a token.
- name: Look for that certificate
  ansible.builtin.stat:
    path: "{{ berth_first_tls }}/controller-{{ inventory_hostname }}.pem"
  register: berth_first_certificate

- name: Certify the operator
  ansible.builtin.command:
    argv: [berth, cert, issue, --dir, "{{ berth_ca_folder }}", --role, operator, --name, "{{ berth_operator }}",
           --controllers, "{{ berth_controller_address }}", --out, /root/.config/berth]
    creates: /root/.config/berth/operator-{{ berth_operator }}.toml

- name: Make that root's client file
  ansible.builtin.file:
    src: operator-{{ berth_operator }}.toml
    dest: /root/.config/berth/client.toml
    state: link

- name: Run the first controller
  ansible.builtin.include_tasks: daemon.yml
  vars: { berth_role: controller }

# The mark lies with the CA, so a first controller that has lost its ledger never founds a second cluster.
- name: Form the group, and let it sign
  ansible.builtin.shell:
    cmd: >-
      { berth cluster init || berth cluster status; }
      && berth cert entrust --dir {{ berth_ca_folder | quote }}
      && touch {{ berth_ca_folder | quote }}/entrusted
    creates: "{{ berth_ca_folder }}/entrusted"
