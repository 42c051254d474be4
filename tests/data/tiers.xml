<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x0000000f" complete_cpuset="0x0000000f" allowed_cpuset="0x0000000f" nodeset="0x0000003f" complete_nodeset="0x0000003f" allowed_nodeset="0x0000003f" gp_index="1">
    <object type="Package" os_index="0" cpuset="0x00000003" complete_cpuset="0x00000003" nodeset="0x00000007" complete_nodeset="0x00000007" gp_index="4">
      <object type="NUMANode" os_index="0" cpuset="0x00000003" complete_cpuset="0x00000003" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="5" local_memory="68719476736">
      </object>
      <object type="NUMANode" os_index="1" cpuset="0x00000003" complete_cpuset="0x00000003" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="6" local_memory="17179869184">
      </object>
      <object type="NUMANode" os_index="2" cpuset="0x00000003" complete_cpuset="0x00000003" nodeset="0x00000004" complete_nodeset="0x00000004" gp_index="7" local_memory="274877906944">
      </object>
      <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000007" complete_nodeset="0x00000007" gp_index="2"/>
      <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000007" complete_nodeset="0x00000007" gp_index="3"/>
    </object>
    <object type="Package" os_index="1" cpuset="0x0000000c" complete_cpuset="0x0000000c" nodeset="0x00000038" complete_nodeset="0x00000038" gp_index="10">
      <object type="NUMANode" os_index="3" cpuset="0x0000000c" complete_cpuset="0x0000000c" nodeset="0x00000008" complete_nodeset="0x00000008" gp_index="11" local_memory="68719476736">
      </object>
      <object type="NUMANode" os_index="4" cpuset="0x0000000c" complete_cpuset="0x0000000c" nodeset="0x00000010" complete_nodeset="0x00000010" gp_index="12" local_memory="17179869184">
      </object>
      <object type="NUMANode" os_index="5" cpuset="0x0000000c" complete_cpuset="0x0000000c" nodeset="0x00000020" complete_nodeset="0x00000020" gp_index="13" local_memory="274877906944">
      </object>
      <object type="PU" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000038" complete_nodeset="0x00000038" gp_index="8"/>
      <object type="PU" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000038" complete_nodeset="0x00000038" gp_index="9"/>
    </object>
  </object>
  <memattr name="Bandwidth" flags="5">
    <memattr_value target_obj_type="NUMANode" target_obj_gp_index="5" value="100000" initiator_cpuset="0x00000003"/>
    <memattr_value target_obj_type="NUMANode" target_obj_gp_index="6" value="400000" initiator_cpuset="0x00000003"/>
    <memattr_value target_obj_type="NUMANode" target_obj_gp_index="7" value="30000" initiator_cpuset="0x00000003"/>
    <memattr_value target_obj_type="NUMANode" target_obj_gp_index="11" value="100000" initiator_cpuset="0x0000000c"/>
    <memattr_value target_obj_type="NUMANode" target_obj_gp_index="12" value="400000" initiator_cpuset="0x0000000c"/>
    <memattr_value target_obj_type="NUMANode" target_obj_gp_index="13" value="30000" initiator_cpuset="0x0000000c"/>
  </memattr>
  <memattr name="Latency" flags="6">
    <memattr_value target_obj_type="NUMANode" target_obj_gp_index="5" value="90" initiator_cpuset="0x00000003"/>
    <memattr_value target_obj_type="NUMANode" target_obj_gp_index="6" value="120" initiator_cpuset="0x00000003"/>
    <memattr_value target_obj_type="NUMANode" target_obj_gp_index="7" value="250" initiator_cpuset="0x00000003"/>
    <memattr_value target_obj_type="NUMANode" target_obj_gp_index="11" value="90" initiator_cpuset="0x0000000c"/>
    <memattr_value target_obj_type="NUMANode" target_obj_gp_index="12" value="120" initiator_cpuset="0x0000000c"/>
    <memattr_value target_obj_type="NUMANode" target_obj_gp_index="13" value="250" initiator_cpuset="0x0000000c"/>
  </memattr>
</topology>
