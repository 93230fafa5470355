---
- name: Look for the credentials of the {{ berth_role }}
  ansible.builtin.stat:
    path: /var/lib/berth/{{ berth_role }}/tls/ca.pem
  register: berth_credentials

- name: Join the cluster
  when: not berth_credentials.stat.exists
  block:
    - name: Make a token for this host alone
      ansible.builtin.command:
        argv: [berth, token, --role, "{{ berth_role }}", --name, "{{ inventory_hostname }}", --ttl, 10m]
      delegate_to: "{{ berth_first_controller }}"
      register: berth_token
      changed_when: true
      no_log: true

    - name: Trade it for a certificate
      ansible.builtin.command:
        argv: [berth, cert, join, --out, "/var/lib/berth/{{ berth_role }}/tls"]
      environment:
        BERTH_JOIN_TOKEN: "{{ berth_token.stdout }}"
      changed_when: true

- name: Write the settings of the {{ berth_role }}
  ansible.builtin.copy:
    content: "{{ berth_daemons[berth_role].settings }}\n"
    dest: /etc/berth/{{ berth_role }}.toml
    group: "{{ berth_daemons[berth_role].owner }}"
    mode: "0640"
  register: berth_settings

- name: Start or restart the {{ berth_role }}
  ansible.builtin.systemd:
    name: "{{ berth_daemons[berth_role].unit }}"
    enabled: true
    state: "{{ 'restarted' if berth_settings is changed else 'started' }}"
  throttle: "{{ 1 if berth_role == 'controller' else 0 }}"
