-- Record the digest of the operators' data, as read at one revision. It ends a loss if it is the lost one.

if (meta.revision or '') == call.revision then
  set_meta('fingerprint', call.fingerprint)
  set_meta('fingerprint_of', call.revision)
  end_loss_if_restored()
end
return 0
