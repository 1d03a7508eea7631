<!-- A host for libvirt's test driver. The driver gives such a host no cells; capabilities.xml has them. -->
<node>
  <cpu>
    <model>x86_64</model><mhz>2000</mhz><active>16</active>
    <nodes>2</nodes><sockets>1</sockets><cores>4</cores><threads>2</threads>
  </cpu>
  <memory>67108864</memory>
  <domain type="test">
    <name>pinned</name>
    <uuid>00000000-0000-4000-8000-00000000000a</uuid>
    <metadata>
      <nova:instance xmlns:nova="http://openstack.org/xmlns/libvirt/nova/1.1">
        <nova:flavor name="gpu.large">
          <nova:disk>40</nova:disk><nova:swap>512</nova:swap><nova:ephemeral>10</nova:ephemeral>
        </nova:flavor>
        <nova:root type="image" uuid="00000000-0000-4000-8000-0000000000ff"/>
      </nova:instance>
    </metadata>
    <memory unit="GiB">6</memory>
    <memoryBacking>
      <hugepages><page size="1" unit="G" nodeset="0"/><page size="2" unit="M" nodeset="1"/></hugepages>
    </memoryBacking>
    <vcpu>4</vcpu>
    <cputune>
      <vcpupin vcpu="0" cpuset="10"/><vcpupin vcpu="1" cpuset="11"/>
      <vcpupin vcpu="2" cpuset="2"/><vcpupin vcpu="3" cpuset="0-1"/>
      <emulatorpin cpuset="12"/>
    </cputune>
    <numatune>
      <memory mode="strict" nodeset="0-1"/>
      <memnode cellid="0" mode="strict" nodeset="1"/><memnode cellid="1" mode="strict" nodeset="0"/>
    </numatune>
    <os><type>hvm</type></os>
    <cpu>
      <numa>
        <cell id="0" cpus="0-1" memory="4" unit="GiB"/><cell id="1" cpus="2-3" memory="2" unit="GiB"/>
      </numa>
    </cpu>
    <devices>
      <hostdev mode="subsystem" type="pci">
        <source><address domain="0" bus="0x3b" slot="0" function="0"/></source>
      </hostdev>
      <interface type="hostdev">
        <source><address type="pci" domain="0" bus="0x5e" slot="0" function="1"/></source>
      </interface>
    </devices>
  </domain>
  <domain type="test" xmlns:test="http://libvirt.org/schemas/domain/test/1.0">
    <name>stopped</name>
    <uuid>00000000-0000-4000-8000-00000000000b</uuid>
    <memory unit="MiB">1024</memory>
    <vcpu cpuset="0-1,8-9">2</vcpu>
    <os><type>hvm</type></os>
    <test:runstate>5</test:runstate>
  </domain>
  <device>
    <name>pci_0000_3b_00_0</name>
    <capability type="pci">
      <domain>0</domain><bus>59</bus><slot>0</slot><function>0</function>
      <vendor id="0x10de"/><product id="0x20b5"/><numa node="1"/>
      <capability type="virt_functions" maxCount="4"/>
    </capability>
  </device>
  <device>
    <name>pci_0000_5e_00_1</name>
    <capability type="pci">
      <domain>0</domain><bus>94</bus><slot>0</slot><function>1</function>
      <vendor id="0x8086"/><product id="0x154c"/><numa node="0"/>
      <capability type="phys_function"><address domain="0" bus="0x5e" slot="0" function="0"/></capability>
    </capability>
  </device>
</node>
