<!-- The host of node.xml, in the form that the QEMU driver gives. CPU 16 is offline. -->
<capabilities>
  <host>
    <cpu>
      <arch>x86_64</arch><model>Nehalem</model><vendor>Intel</vendor>
      <topology sockets="1" dies="1" cores="4" threads="2"/>
      <feature name="vmx"/>
    </cpu>
    <topology>
      <cells num="2">
        <cell id="0">
          <memory unit="KiB">33554432</memory>
          <pages unit="KiB" size="4">7340032</pages>
          <pages unit="KiB" size="2048">2048</pages>
          <pages unit="KiB" size="1048576">0</pages>
          <cpus num="8">
            <cpu id="0" socket_id="0" core_id="0" siblings="0-1"/>
            <cpu id="1" socket_id="0" core_id="0" siblings="0-1"/>
            <cpu id="2" socket_id="0" core_id="1" siblings="2-3"/>
            <cpu id="3" socket_id="0" core_id="1" siblings="2-3"/>
            <cpu id="4" socket_id="0" core_id="2" siblings="4-5"/>
            <cpu id="5" socket_id="0" core_id="2" siblings="4-5"/>
            <cpu id="6" socket_id="0" core_id="3" siblings="6-7"/>
            <cpu id="7" socket_id="0" core_id="3" siblings="6-7"/>
          </cpus>
        </cell>
        <cell id="1">
          <memory unit="KiB">33554432</memory>
          <pages unit="KiB" size="4">6291456</pages>
          <pages unit="KiB" size="2048">0</pages>
          <pages unit="KiB" size="1048576">8</pages>
          <cpus num="9">
            <cpu id="8" socket_id="1" core_id="0" siblings="8-9"/>
            <cpu id="9" socket_id="1" core_id="0" siblings="8-9"/>
            <cpu id="10" socket_id="1" core_id="1" siblings="10-11"/>
            <cpu id="11" socket_id="1" core_id="1" siblings="10-11"/>
            <cpu id="12" socket_id="1" core_id="2" siblings="12-13"/>
            <cpu id="13" socket_id="1" core_id="2" siblings="12-13"/>
            <cpu id="14" socket_id="1" core_id="3" siblings="14-15"/>
            <cpu id="15" socket_id="1" core_id="3" siblings="14-15"/>
            <cpu id="16"/>
          </cpus>
        </cell>
      </cells>
    </topology>
  </host>
  <guest>
    <os_type>hvm</os_type>
    <arch name="x86_64"><domain type="qemu"/><domain type="kvm"/></arch>
  </guest>
</capabilities>
