//! OpenSHMEM.

export_native! {
    shmem_pcontrol => weft_shmem_pcontrol,
    pshmem_pcontrol => weft_shmem_pcontrol,
}
