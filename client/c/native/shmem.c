/* The parts of OpenSHMEM that Rust cannot express. */

/* Profiling tools give this call its meaning, by defining it themselves. */
void weft_shmem_pcontrol(int level, ...) { (void)level; }
