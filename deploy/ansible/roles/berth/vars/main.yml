---
berth_controller_address: "{{ berth_address }}:{{ berth_port }}"
berth_is_controller: "{{ 'berth_controllers' in group_names }}"
berth_is_first: "{{ inventory_hostname == berth_first_controller }}"
berth_first_tls: /var/lib/berth/controller/tls
berth_first_credentials: |
  ca = "{{ berth_first_tls }}/ca.pem"
  cert = "{{ berth_first_tls }}/controller-{{ inventory_hostname }}.pem"
  key = "{{ berth_first_tls }}/controller-{{ inventory_hostname }}.key"

berth_daemons:
  controller:
    unit: berth-controller
    owner: berth
    settings: |
      listen = "0.0.0.0:{{ berth_port }}"
      {{ berth_first_credentials if berth_is_first and berth_first_certificate.stat.exists else '' }}
      {{ berth_controller_settings }}
  agent:
    unit: berth-agent
    owner: root
    settings: "{{ berth_agent_settings }}"
  login:
    unit: berth-login-node
    owner: berth-login
    settings: "{{ berth_login_settings }}"
